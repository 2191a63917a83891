# The default recipe, with everything that it adds to PTSFA. docs/results.md describes the data.
arguments: --config points_cpu.yaml --report false --trainer.check_val_every_n_epoch 9
scenarios:
  cad→scan: --data.source data/cad2scan/cad --data.target data/cad2scan/scan
methods:
  Recipe: ""
seeds: [0, 1, 2]
