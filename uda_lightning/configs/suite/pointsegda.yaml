# PointSegDA. The published figures are table 6 of the PTSFA paper (arXiv 2311.16474).
arguments: --config pointsegda.yaml
scenarios:
  F→A: --data.source faust --data.target adobe
  F→MI: --data.source faust --data.target mit
  F→SP: --data.source faust --data.target scape
  MI→A: --data.source mit --data.target adobe
  MI→F: --data.source mit --data.target faust
  MI→SP: --data.source mit --data.target scape
  A→F: --data.source adobe --data.target faust
  A→MI: --data.source adobe --data.target mit
  A→SP: --data.source adobe --data.target scape
  SP→A: --data.source scape --data.target adobe
  SP→F: --data.source scape --data.target faust
  SP→MI: --data.source scape --data.target mit
methods:
  Oracle: --config oracle.yaml
  AdaBN: --config method/adabn.yaml
  AdaptSegMap: --config method/adapt_segmap.yaml
  RS: --config method/rs.yaml
  DefRec: --config method/defrec.yaml
  MLSP: --config method/mlsp.yaml
  PTSFA: --config method/ptsfa.yaml
seeds: [0, 1, 2]
score: target_miou
published:
  SourceOnly: {F→A: 78.5, F→MI: 60.9, F→SP: 66.5, MI→A: 26.6, MI→F: 33.6, MI→SP: 69.9, A→F: 38.5, A→MI: 31.2, A→SP: 30.0, SP→A: 74.1, SP→F: 68.4, SP→MI: 64.5, mean: 53.6}
  Oracle: {F→A: 80.9, F→MI: 81.8, F→SP: 82.4, MI→A: 80.9, MI→F: 84.0, MI→SP: 82.4, A→F: 84.0, A→MI: 81.8, A→SP: 82.4, SP→A: 80.9, SP→F: 84.0, SP→MI: 81.8, mean: 82.3}
  AdaptSegMap: {F→A: 70.5, F→MI: 60.1, F→SP: 65.3, MI→A: 49.1, MI→F: 54.0, MI→SP: 62.8, A→F: 44.2, A→MI: 35.4, A→SP: 35.1, SP→A: 70.1, SP→F: 67.7, SP→MI: 63.8, mean: 56.5}
  RS: {F→A: 78.7, F→MI: 60.7, F→SP: 66.9, MI→A: 59.6, MI→F: 38.4, MI→SP: 70.4, A→F: 44.0, A→MI: 30.4, A→SP: 36.6, SP→A: 70.7, SP→F: 73.0, SP→MI: 65.3, mean: 57.9}
  DefRec: {F→A: 79.7, F→MI: 61.8, F→SP: 67.4, MI→A: 67.1, MI→F: 40.1, MI→SP: 72.6, A→F: 42.5, A→MI: 28.9, A→SP: 32.2, SP→A: 66.4, SP→F: 72.2, SP→MI: 66.2, mean: 58.1}
  MLSP: {F→A: 80.9, F→MI: 60.0, F→SP: 65.5, MI→A: 67.3, MI→F: 40.4, MI→SP: 70.8, A→F: 45.4, A→MI: 31.1, A→SP: 38.4, SP→A: 74.8, SP→F: 72.5, SP→MI: 66.6, mean: 59.5}
  PTSFA: {F→A: 77.5, F→MI: 62.2, F→SP: 67.9, MI→A: 71.5, MI→F: 57.8, MI→SP: 66.8, A→F: 56.5, A→MI: 48.6, A→SP: 52.0, SP→A: 69.8, SP→F: 76.3, SP→MI: 69.9, mean: 64.7}
