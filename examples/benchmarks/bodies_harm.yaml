# The default recipe on targets that lack parts which every source body has. Run partial_bodies.py first.
arguments: --config segmentation_cpu.yaml --report false --trainer.check_val_every_n_epoch 20
scenarios:
  mit→cut faust: --data.source data/bodies/mit --data.target data/bodies_cut
  mit→handless faust: --data.source data/bodies/mit --data.target data/bodies_handless
methods:
  Recipe without alignment: --self_training.align_within 0
  Recipe: ""
score: target_miou
