# Labels every point of sweeps, rooms or survey tiles. Give --data.source and --data.target.
model:
  class_path: uda_lightning.SelectiveAdaBN
  init_args:
    backbone: edge_unet
    backbone_options:
      widths: [48, 64, 96, 128]
      head_widths: [64]
    optimizer: adamw
    learning_rate: 0.01
    weight_decay: 0.02
data:
  class_path: uda_lightning.data.SceneDataModule
  init_args:
    num_points: 2048
    batch_size: 8
    steps_per_epoch: 200
    eval_batch_size: 32
trainer:
  max_epochs: 8
  check_val_every_n_epoch: 4
self_training:
  rounds: 8
  epochs_per_round: 1
  threshold: 0.6
  learning_rate_scale: 0.3
  scan_like: 0.0
