# Every segmentation method, with one backbone, schedule and seed. docs/results.md describes the data.
arguments: --config segmentation_cpu.yaml --report false
scenarios:
  adobe→faust: --data.source data/bodies/adobe --data.target data/bodies/faust
methods: [adabn, ptsfa, dann, mcc, adapt_segmap, rs, defrec, mlsp]
score: target_miou
