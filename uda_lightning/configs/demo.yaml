# Generated CAD-like shapes to simulated scans of others. It needs no download and no login.
model:
  class_path: uda_lightning.PTSFA
  init_args:
    backbone: dgcnn
    backbone_options:
      widths: [32, 32, 64]
      pooled_width: 128
    warmup_epochs: 4
    learning_rate: 0.003
data:
  class_path: uda_lightning.data.DemoShapes
  init_args:
    num_points: 256
    batch_size: 16
    eval_batch_size: 32
    validate_on_test: true
trainer:
  max_epochs: 20
