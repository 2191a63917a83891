# Part segmentation across three collections of human bodies. docs/results.md describes the data.
arguments: --config segmentation_cpu.yaml --report false --trainer.check_val_every_n_epoch 20
scenarios:
  adobe→faust: --data.source data/bodies/adobe --data.target data/bodies/faust
  adobe→mit: --data.source data/bodies/adobe --data.target data/bodies/mit
  mit→faust: --data.source data/bodies/mit --data.target data/bodies/faust
methods:
  AdaBN: --config method/adabn.yaml
  PTSFA: --config method/ptsfa.yaml
  MCC: --config method/mcc.yaml
  MCC with votes: --config method/mcc.yaml --model.rotation_votes 6
  Recipe without alignment: --self_training.align_within 0
  Recipe: ""
score: target_miou
