# Self-training as the PTSFA paper describes it, for comparing with its tables. Give it after the method's overlay.
self_training:
  rounds: 10
  epochs_per_round: 10
  threshold: 0.8
  threshold_step: 0.01
  balance_classes: false
  source_weight: 0.0
  information_weight: 0.0
  scan_like: 0.0
  learning_rate_scale: 1.0
  neighbours: 1
  align_within: 0.0
