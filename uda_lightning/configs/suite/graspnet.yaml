# GraspNetPC-10. The published figures are table 2 of the PTSFA paper (arXiv 2311.16474).
scenarios:
  Syn→Kin: --config graspnet_syn2kin.yaml
  Syn→RS: --config graspnet_syn2rs.yaml
  Kin→RS: --config graspnet_kin2rs.yaml
  RS→Kin: --config graspnet_rs2kin.yaml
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
  GAST + self-training: --config method/gast.yaml --config self_training_paper.yaml
  ImplicitPCDA + self-training: --config method/implicit_pcda.yaml --config self_training_paper.yaml
  PTSFA + self-training: --config method/ptsfa.yaml --config self_training_paper.yaml
seeds: [0, 1, 2]
published:
  SourceOnly: {Syn→Kin: 61.3, Syn→RS: 54.4, Kin→RS: 53.4, RS→Kin: 68.5, mean: 59.4}
  Oracle: {Syn→Kin: 97.2, Syn→RS: 95.6, Kin→RS: 95.6, RS→Kin: 97.2, mean: 96.4}
  DANN: {Syn→Kin: 78.6, Syn→RS: 70.3, Kin→RS: 46.1, RS→Kin: 67.9, mean: 65.7}
  PointDAN: {Syn→Kin: 77.0, Syn→RS: 72.5, Kin→RS: 65.9, RS→Kin: 82.3, mean: 74.4}
  ISDA: {Syn→Kin: 79.5, Syn→RS: 65.0, Kin→RS: 65.3, RS→Kin: 80.8, mean: 72.7}
  TSA: {Syn→Kin: 77.8, Syn→RS: 60.0, Kin→RS: 57.7, RS→Kin: 85.2, mean: 70.2}
  RS: {Syn→Kin: 67.3, Syn→RS: 58.6, Kin→RS: 55.7, RS→Kin: 69.6, mean: 62.8}
  DefRec: {Syn→Kin: 80.7, Syn→RS: 70.5, Kin→RS: 65.1, RS→Kin: 77.7, mean: 73.5}
  GAST: {Syn→Kin: 69.8, Syn→RS: 61.3, Kin→RS: 58.7, RS→Kin: 70.6, mean: 65.1}
  ImplicitPCDA: {Syn→Kin: 81.2, Syn→RS: 73.1, Kin→RS: 66.4, RS→Kin: 82.6, mean: 75.8}
  DAPS: {Syn→Kin: 91.6, Syn→RS: 74.2, Kin→RS: 71.9, RS→Kin: 85.0, mean: 80.7}
  PTSFA: {Syn→Kin: 94.2, Syn→RS: 83.5, Kin→RS: 75.9, RS→Kin: 96.8, mean: 87.6}
  GAST + self-training: {Syn→Kin: 81.3, Syn→RS: 72.3, Kin→RS: 61.3, RS→Kin: 80.1, mean: 73.8}
  ImplicitPCDA + self-training: {Syn→Kin: 94.6, Syn→RS: 80.5, Kin→RS: 76.8, RS→Kin: 85.9, mean: 84.4}
  DAPS + self-training: {Syn→Kin: 97.0, Syn→RS: 79.6, Kin→RS: 79.1, RS→Kin: 95.7, mean: 87.8}
  DAS: {Syn→Kin: 97.2, Syn→RS: 84.4, Kin→RS: 79.9, RS→Kin: 97.0, mean: 89.6}
  PTSFA + self-training: {Syn→Kin: 97.5, Syn→RS: 84.9, Kin→RS: 80.1, RS→Kin: 97.9, mean: 90.1}
