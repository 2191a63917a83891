# Plain AdaptSegMap on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.AdaptSegMap
  init_args:
    fooling_weight: 0.001
    k: 20
