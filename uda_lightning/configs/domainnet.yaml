# IDAL on DomainNet. --data.source and --data.target take clipart, infograph, painting, quickdraw, real or sketch.
model:
  class_path: uda_lightning.IDAL
  init_args:
    backbone: resnet101.tv_in1k
    bottleneck_dim: 256
    normalization: joint
    information_weight: 0.07
    confusion_weight: 0.2
    mmd_weight: 0.25
    class_mmd_weight: 0.25
    optimizer: adamw
    learning_rate: 0.0001
    backbone_lr_scale: 0.1
    weight_decay: 0.001
    lr_schedule: inverse
data:
  class_path: uda_lightning.data.DomainNet
  init_args:
    source: clipart
    target: painting
    augmentation: resized_crop
    keep_aspect: false
    batch_size: 32
    steps_per_epoch: 1000
    num_workers: 8
trainer:
  max_epochs: 20
