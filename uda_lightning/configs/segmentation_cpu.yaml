model:
  class_path: uda_lightning.PTSFA
  init_args:
    backbone: dgcnn
    backbone_options:
      widths: [32, 32, 64, 64]
      pooled_width: 256
      per_point: true
      head_widths: [128, 64]
      dropout: 0.0
    learning_rate: 0.003
data:
  class_path: uda_lightning.data.PointCloudDataModule
  init_args:
    per_point: true
    num_points: 512
    batch_size: 8
    steps_per_epoch: 25
trainer:
  max_epochs: 20
