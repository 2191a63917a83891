# Plain DAN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
model:
  class_path: uda_lightning.DAN
  init_args:
    mmd_weight: 1.0
    scan_like: 0.0
    rotation_votes: 1
    balance_target: false
self_training:
  rounds: 0
