# PointDA-10. The published figures are table 1 of the PTSFA paper (arXiv 2311.16474).
scenarios:
  M→S: --config pointda_m2s.yaml
  M→S*: --config pointda_m2sc.yaml
  S→M: --config pointda_s2m.yaml
  S→S*: --config pointda_s2sc.yaml
  S*→M: --config pointda_sc2m.yaml
  S*→S: --config pointda_sc2s.yaml
methods:
  Oracle: --config oracle.yaml
  AdaBN: --config method/adabn.yaml
  DANN: --config method/dann.yaml
  PointDAN: --config method/pointdan.yaml
  ISDA: --config method/isda.yaml
  TSA: --config method/tsa.yaml
  RS: --config method/rs.yaml
  DefRec: --config method/defrec.yaml
  GAST: --config method/gast.yaml
  ImplicitPCDA: --config method/implicit_pcda.yaml
  PTSFA: --config method/ptsfa.yaml
  MLSP: --config method/mlsp.yaml
  GLRV: --config method/glrv.yaml
  GAST + self-training: --config method/gast.yaml --config self_training_paper.yaml
  ImplicitPCDA + self-training: --config method/implicit_pcda.yaml --config self_training_paper.yaml
  MLSP + self-training: --config method/mlsp.yaml --config self_training_paper.yaml
  FD + self-training: --config method/fd.yaml --config self_training_paper.yaml
  PTSFA + self-training: --config method/ptsfa.yaml --config self_training_paper.yaml
seeds: [0, 1, 2]
published:
  SourceOnly: {M→S: 83.3, M→S*: 43.8, S→M: 75.5, S→S*: 42.5, S*→M: 63.8, S*→S: 64.2, mean: 62.2}
  Oracle: {M→S: 93.9, M→S*: 78.4, S→M: 96.2, S→S*: 78.4, S*→M: 96.2, S*→S: 93.9, mean: 89.5}
  DANN: {M→S: 74.8, M→S*: 42.1, S→M: 57.5, S→S*: 50.9, S*→M: 43.7, S*→S: 71.6, mean: 56.8}
  PointDAN: {M→S: 83.9, M→S*: 44.8, S→M: 63.3, S→S*: 45.7, S*→M: 43.6, S*→S: 56.4, mean: 56.3}
  ISDA: {M→S: 84.3, M→S*: 52.9, S→M: 82.4, S→S*: 50.1, S*→M: 67.3, S*→S: 70.0, mean: 67.8}
  TSA: {M→S: 85.1, M→S*: 50.3, S→M: 86.9, S→S*: 46.4, S*→M: 76.9, S*→S: 74.7, mean: 70.0}
  RS: {M→S: 79.9, M→S*: 46.7, S→M: 75.2, S→S*: 51.4, S*→M: 71.8, S*→S: 71.2, mean: 66.0}
  DefRec: {M→S: 81.7, M→S*: 51.8, S→M: 78.6, S→S*: 54.5, S*→M: 73.7, S*→S: 71.1, mean: 68.6}
  GAST: {M→S: 83.9, M→S*: 56.7, S→M: 76.4, S→S*: 55.0, S*→M: 73.4, S*→S: 72.2, mean: 69.5}
  ImplicitPCDA: {M→S: 85.8, M→S*: 55.3, S→M: 77.2, S→S*: 55.4, S*→M: 73.8, S*→S: 72.4, mean: 70.0}
  DAPS: {M→S: 84.6, M→S*: 59.2, S→M: 77.1, S→S*: 56.0, S*→M: 73.1, S*→S: 76.2, mean: 70.8}
  PTSFA: {M→S: 86.6, M→S*: 58.5, S→M: 87.9, S→S*: 59.7, S*→M: 85.1, S*→S: 80.9, mean: 76.5}
  MLSP: {M→S: 83.7, M→S*: 55.4, S→M: 77.1, S→S*: 55.6, S*→M: 78.2, S*→S: 76.1, mean: 71.0}
  GLRV: {M→S: 85.4, M→S*: 60.4, S→M: 78.8, S→S*: 57.7, S*→M: 77.8, S*→S: 76.2, mean: 72.7}
  GAST + self-training: {M→S: 84.8, M→S*: 59.8, S→M: 80.8, S→S*: 56.7, S*→M: 81.1, S*→S: 74.9, mean: 73.0}
  ImplicitPCDA + self-training: {M→S: 86.2, M→S*: 58.6, S→M: 81.4, S→S*: 56.9, S*→M: 81.5, S*→S: 74.4, mean: 73.2}
  MLSP + self-training: {M→S: 86.2, M→S*: 59.1, S→M: 83.5, S→S*: 57.6, S*→M: 81.2, S*→S: 76.4, mean: 74.0}
  FD + self-training: {M→S: 83.9, M→S*: 61.1, S→M: 80.3, S→S*: 58.9, S*→M: 85.5, S*→S: 80.9, mean: 75.1}
  DAPS + self-training: {M→S: 86.9, M→S*: 59.7, S→M: 78.7, S→S*: 55.5, S*→M: 82.0, S*→S: 80.5, mean: 73.9}
  DAS: {M→S: 87.2, M→S*: 60.5, S→M: 82.4, S→S*: 58.1, S*→M: 84.8, S*→S: 82.3, mean: 75.9}
  PTSFA + self-training: {M→S: 88.0, M→S*: 61.7, S→M: 89.3, S→S*: 60.2, S*→M: 89.0, S*→S: 84.4, mean: 78.8}
