# Adds ten rounds of self-training after any method. Give it after the method's overlay.
self_training:
  rounds: 10
  epochs_per_round: 10
  threshold: 0.8
  threshold_step: 0.01
