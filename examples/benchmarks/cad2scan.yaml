# Every point-cloud classification method, with one backbone, schedule and seed. docs/results.md describes the data.
arguments: --config points_cpu.yaml --report false
scenarios:
  cad→scan: --data.source data/cad2scan/cad --data.target data/cad2scan/scan
methods:
  SourceOnly: --config method/source_only.yaml
  PTSFA: --config method/ptsfa.yaml
  AdaBN: --config method/adabn.yaml
  Oracle: --config oracle.yaml
  RS: --config method/rs.yaml
  DefRec: --config method/defrec.yaml
  MLSP: --config method/mlsp.yaml
  GAST: --config method/gast.yaml
  ImplicitPCDA: --config method/implicit_pcda.yaml
  GLRV: --config method/glrv.yaml
  FD: --config method/fd.yaml
  PointDAN: --config method/pointdan.yaml
  DANN: --config method/dann.yaml
  ISDA: --config method/isda.yaml
  TSA: --config method/tsa.yaml
  IDAL: --config method/idal.yaml
  CDAN: --config method/cdan.yaml
  DAN: --config method/dan.yaml
  DSAN: --config method/dsan.yaml
  MCC: --config method/mcc.yaml
