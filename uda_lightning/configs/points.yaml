model:
  class_path: uda_lightning.PTSFA
  init_args:
    backbone: dgcnn
    learning_rate: 0.001
data:
  class_path: uda_lightning.data.PointCloudDataModule
  init_args:
    num_points: 1024
    batch_size: 16
    eval_batch_size: 32
trainer:
  max_epochs: 60
