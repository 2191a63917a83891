# Plain IDAL on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.IDAL
  init_args:
    pyramid: null
    pyramid_width: 256
    domain_weight: 1.0
    information_weight: 0.07
    confusion_weight: 0.2
    mmd_weight: 0.25
    class_mmd_weight: 0.25
    temperature: 2.5
    hard_pseudo_labels: false
    entropy_conditioning: false
    discriminator_width: 1024
    largest_exact_map: 20000
