# Logs the run to Weights & Biases. Without a login it is kept offline, in the run folder.
wandb:
  enabled: true
