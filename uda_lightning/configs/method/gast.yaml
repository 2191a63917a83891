# Plain GAST on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.GAST
  init_args:
    rotation_weight: 0.2
    location_weight: 0.5
