# Classifies your own point clouds: points.yaml with a network and an input sized for two CPU cores.
model:
  class_path: uda_lightning.SensorMatching
  init_args:
    backbone: edge_pyramid
    backbone_options:
      widths: [32, 64, 128]
      pooled_width: 256
      head_widths: [64, 64]
    bottleneck_dim: 128
    canonical_pose: true
    optimizer: adamw
    learning_rate: 0.006
    weight_decay: 0.02
data:
  class_path: uda_lightning.data.PointCloudDataModule
  init_args:
    num_points: 128
    jitter: 0.005
    batch_size: 32
    min_steps_per_epoch: 20
    eval_batch_size: 64
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 5
self_training:
  rounds: 5
  epochs_per_round: 1
  threshold: 0.3
  learning_rate_scale: 0.25
  scan_like: 1.0
