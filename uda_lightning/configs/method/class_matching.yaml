# Plain ClassMatching on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.ClassMatching
  init_args:
    warmup_epochs: null
