# Every point-cloud classification method, with one network, schedule and seed. docs/results.md describes the data.
arguments: --config points_cpu.yaml --report false --trainer.max_epochs 4 --trainer.check_val_every_n_epoch 4
scenarios:
  modelnet10→kinect: --data.source data/modelnet10 --data.target data/kinect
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
  SensorMatching: --config method/sensor_matching.yaml
  PTSFA with the sensor: --config method/ptsfa.yaml --model.scan_like 1
