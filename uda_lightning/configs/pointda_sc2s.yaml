# PTSFA on PointDA-10, ScanNet to ShapeNet, at the paper's settings.
model:
  class_path: uda_lightning.PTSFA
  init_args:
    backbone: dgcnn
    warmup_epochs: 10
    stage_epochs: 5
    max_strength: 0.25
    temperature: 2.0
    optimizer: adam
    learning_rate: 0.001
    weight_decay: 5.0e-05
    lr_schedule: cosine
data:
  class_path: uda_lightning.data.PointDA10
  init_args:
    source: scannet
    target: shapenet
    batch_size: 8
    eval_batch_size: 32
    epoch_ends_with: shorter
trainer:
  max_epochs: 100
