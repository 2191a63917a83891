# Classifies your own images by fine-tuning, which needs a GPU. Give --data.source and --data.target.
model:
  class_path: uda_lightning.IDAL
  init_args:
    backbone: convnext_tiny.fb_in22k_ft_in1k
    bottleneck_dim: 256
    optimizer: adamw
    learning_rate: 0.001
    backbone_lr_scale: 0.03
    weight_decay: 0.001
    balance_target: true
data:
  class_path: uda_lightning.data.ImageDataModule
  init_args:
    batch_size: 32
    steps_per_epoch: 200
    num_workers: 8
trainer:
  max_epochs: 15
self_training:
  rounds: 6
  epochs_per_round: 1
  threshold: 0.6
  balance_classes: false
  information_weight: 0.3
  neighbours: 5
