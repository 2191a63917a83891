# Classifies your own images without a GPU: the backbone is frozen, and its features are computed once.
model:
  class_path: uda_lightning.IDAL
  init_args:
    backbone: resnet50.tv_in1k
    freeze_backbone: true
    bottleneck_dim: 256
    optimizer: adamw
    learning_rate: 0.001
    weight_decay: 0.001
    balance_target: true
data:
  class_path: uda_lightning.data.ImageDataModule
  init_args:
    batch_size: 32
    steps_per_epoch: 50
    eval_batch_size: 256
trainer:
  max_epochs: 12
self_training:
  rounds: 6
  epochs_per_round: 1
  threshold: 0.6
  balance_classes: false
  information_weight: 0.3
  neighbours: 5
