# Not adaptation: SourceOnly trained on the target's own labels, to show what labelling would give.
model:
  class_path: uda_lightning.SourceOnly
  init_args:
    normalization: shared
    scan_like: 0.0
    rotation_votes: 1
    balance_target: false
self_training:
  rounds: 0
data:
  init_args:
    oracle: true
