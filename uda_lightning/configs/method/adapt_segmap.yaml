# Plain AdaptSegMap on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
model:
  class_path: uda_lightning.AdaptSegMap
  init_args:
    fooling_weight: 0.001
    k: 20
    scan_like: 0.0
    rotation_votes: 1
    balance_target: false
self_training:
  rounds: 0
