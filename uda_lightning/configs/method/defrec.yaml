# Plain DefRec on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.DefRec
  init_args:
    reconstruction_weight: null
    region: null
    mixup: true
