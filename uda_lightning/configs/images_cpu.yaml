# Classifies your own images without a GPU: the backbone is frozen, and its features are computed once.
model:
  class_path: uda_lightning.ClassMatching
  init_args:
    backbone: vit_small_patch14_dinov2.lvd142m
    backbone_options:
      image_size: 224
    freeze_backbone: true
    bottleneck_dim: 256
    optimizer: adamw
    learning_rate: 0.001
    weight_decay: 0.001
data:
  class_path: uda_lightning.data.ImageDataModule
  init_args:
    batch_size: 32
    steps_per_epoch: 50
    eval_batch_size: 256
trainer:
  max_epochs: 12
