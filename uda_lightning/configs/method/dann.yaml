# Plain DANN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
model:
  class_path: uda_lightning.DANN
  init_args:
    domain_weight: 1.0
    discriminator_width: 1024
    scan_like: 0.0
    rotation_votes: 1
    balance_target: false
self_training:
  rounds: 0
