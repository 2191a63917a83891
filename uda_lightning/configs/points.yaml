# Classifies your own point clouds. Give --data.source and --data.target.
model:
  class_path: uda_lightning.PTSFA
  init_args:
    backbone: dgcnn
    learning_rate: 0.001
    rotation_votes: 6
data:
  class_path: uda_lightning.data.PointCloudDataModule
  init_args:
    num_points: 1024
    batch_size: 16
    eval_batch_size: 32
trainer:
  max_epochs: 40
  check_val_every_n_epoch: 5
self_training:
  rounds: 10
  epochs_per_round: 2
  threshold: 0.6
  scan_like: 0.8
  align_within: 0.2
