# Plain TSA on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.TSA
  init_args:
    max_strength: 0.25
    information_weight: 0.1
