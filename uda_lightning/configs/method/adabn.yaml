# Plain AdaBN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.AdaBN
  init_args:
    normalization: per_domain
