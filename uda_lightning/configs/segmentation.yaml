# Labels every point of your own clouds. Give --data.source and --data.target.
model:
  class_path: uda_lightning.MCC
  init_args:
    backbone: dgcnn
    backbone_options:
      per_point: true
    rotation_votes: 6
data:
  class_path: uda_lightning.data.PointCloudDataModule
  init_args:
    per_point: true
    num_points: 2048
    batch_size: 8
    steps_per_epoch: 15
trainer:
  max_epochs: 40
self_training:
  rounds: 10
  epochs_per_round: 4
  threshold: 0.6
  scan_like: 0.0
  align_within: 0.2
