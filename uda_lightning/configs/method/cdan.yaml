# Plain CDAN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.CDAN
  init_args:
    domain_weight: 1.0
    entropy_conditioning: true
    discriminator_width: 1024
    largest_exact_map: 20000
