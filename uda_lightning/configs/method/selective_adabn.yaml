# Plain SelectiveAdaBN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.SelectiveAdaBN
  init_args:
    least_spacing_ratio: 1.15
