# Plain TSA on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
model:
  class_path: uda_lightning.TSA
  init_args:
    max_strength: 0.25
    information_weight: 0.1
    scan_like: 0.0
    rotation_votes: 1
    balance_target: false
self_training:
  rounds: 0
