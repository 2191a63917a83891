# Plain DAN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.DAN
  init_args:
    mmd_weight: 1.0
