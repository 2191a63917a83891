# The default recipe where its assumptions fail. Run lopsided.py first.
arguments: --config points_cpu.yaml --report false --trainer.check_val_every_n_epoch 6
scenarios:
  cad→lopsided scan: --data.source data/cad2scan/cad --data.target data/cad2scan_lopsided
  scan→cad: --data.source data/cad2scan/scan --data.target data/cad2scan/cad
  cad→cad: --data.source data/cad2scan/cad --data.target data/cad2scan/cad
methods:
  Recipe: ""
