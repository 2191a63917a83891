# Plain ISDA on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.ISDA
  init_args:
    max_strength: 0.5
