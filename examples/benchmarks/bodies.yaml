# Part segmentation across three collections of human bodies. docs/results.md describes the data.
arguments: --config segmentation_cpu.yaml --report false
scenarios:
  adobe→faust: --data.source data/bodies/adobe --data.target data/bodies/faust
  adobe→mit: --data.source data/bodies/adobe --data.target data/bodies/mit
  mit→faust: --data.source data/bodies/mit --data.target data/bodies/faust
methods:
  AdaBN: --config method/adabn.yaml
  PTSFA: --config method/ptsfa.yaml
score: target_miou
