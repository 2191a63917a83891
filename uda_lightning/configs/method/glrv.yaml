# Plain GLRV on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.GLRV
  init_args:
    warmup_epochs: null
    scale_weight: 1.0
    reconstruction_weight: 1.0
    pseudo_label_weight: 1.0
    voters: 10
    agreement: 1.0
