# PTSFA on PointSegDA at the paper's settings. --data.source and --data.target take adobe, faust, mit or scape.
model:
  class_path: uda_lightning.PTSFA
  init_args:
    backbone: dgcnn
    backbone_options:
      per_point: true
    warmup_epochs: 10
    stage_epochs: 5
    max_strength: 0.25
    temperature: 2.0
    optimizer: adam
    learning_rate: 0.001
    weight_decay: 5.0e-05
    lr_schedule: cosine
data:
  class_path: uda_lightning.data.PointSegDA
  init_args:
    source: adobe
    target: faust
    batch_size: 8
    eval_batch_size: 32
    epoch_ends_with: shorter
trainer:
  max_epochs: 100
