# The default recipe, over three seeds. docs/results.md describes the data.
arguments: --config points_cpu.yaml --report false --trainer.check_val_every_n_epoch 6
scenarios:
  cad→scan: --data.source data/cad2scan/cad --data.target data/cad2scan/scan
methods:
  Recipe: ""
seeds: [0, 1, 2]
