# Plain MLSP on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
model:
  class_path: uda_lightning.MLSP
  init_args:
    reconstruction_weight: null
    normal_weight: null
    count_weight: null
    radius: null
    mixup: null
    region: cell
    scan_like: 0.0
    rotation_votes: 1
    balance_target: false
self_training:
  rounds: 0
