# Plain SensorMatching on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.SensorMatching
  init_args:
    scan_like: 1.0
