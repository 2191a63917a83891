# Classifies your own point clouds: points.yaml with a network and an input sized for two CPU cores.
model:
  class_path: uda_lightning.PTSFA
  init_args:
    backbone: dgcnn
    backbone_options:
      widths: [32, 32, 64, 64]
      pooled_width: 256
      head_widths: [64, 64]
    learning_rate: 0.003
    rotation_votes: 6
data:
  class_path: uda_lightning.data.PointCloudDataModule
  init_args:
    num_points: 256
    batch_size: 16
    eval_batch_size: 32
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 3
self_training:
  rounds: 6
  epochs_per_round: 1
  threshold: 0.6
  scan_like: 0.8
  align_within: 0.2
