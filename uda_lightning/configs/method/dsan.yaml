# Plain DSAN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
model:
  class_path: uda_lightning.DSAN
  init_args:
    class_mmd_weight: 0.5
    scan_like: 0.0
    rotation_votes: 1
    balance_target: false
self_training:
  rounds: 0
