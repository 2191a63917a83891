# wandb sweep examples/wandb_sweep.yaml, then wandb agent with the id that it prints.
# The metric needs no target label. Sweeping on a target score would make every run of the sweep an oracle.
method: grid
metric:
  name: val/nuclear_norm
  goal: maximize
parameters:
  model.learning_rate:
    values: [0.001, 0.003]
  model.temperature:
    values: [0.5, 2.0]
command:
  - uda-lightning
  - fit
  - --config=demo.yaml
  - --config=wandb.yaml
  - ${args}
