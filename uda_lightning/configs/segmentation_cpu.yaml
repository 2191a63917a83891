# Labels every point of your own clouds: segmentation.yaml with a network and an input sized for two CPU cores.
model:
  class_path: uda_lightning.MCC
  init_args:
    backbone: dgcnn
    backbone_options:
      widths: [32, 32, 64, 64]
      pooled_width: 256
      per_point: true
      head_widths: [128, 128, 128]
    rotation_votes: 6
data:
  class_path: uda_lightning.data.PointCloudDataModule
  init_args:
    per_point: true
    num_points: 512
    batch_size: 8
    steps_per_epoch: 15
trainer:
  max_epochs: 20
  check_val_every_n_epoch: 5
self_training:
  rounds: 10
  epochs_per_round: 2
  threshold: 0.6
  scan_like: 0.0
  align_within: 0.2
