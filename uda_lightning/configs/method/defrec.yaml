# Plain DefRec on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
model:
  class_path: uda_lightning.DefRec
  init_args:
    reconstruction_weight: null
    region: null
    mixup: true
    scan_like: 0.0
    rotation_votes: 1
    balance_target: false
self_training:
  rounds: 0
