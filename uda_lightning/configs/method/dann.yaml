# Plain DANN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.DANN
  init_args:
    domain_weight: 1.0
    discriminator_width: 1024
