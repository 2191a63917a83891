# Every image method on frozen ResNet-50 features of Office-31.
arguments: --config images_cpu.yaml --model.backbone resnet50.tv_in1k --report false
scenarios:
  amazon→webcam: --data.source data/office31/amazon --data.target data/office31/webcam
  webcam→amazon: --data.source data/office31/webcam --data.target data/office31/amazon
methods:
  AdaBN: --config method/adabn.yaml
  IDAL: --config method/idal.yaml
  DANN: --config method/dann.yaml
  CDAN: --config method/cdan.yaml
  DAN: --config method/dan.yaml
  DSAN: --config method/dsan.yaml
  MCC: --config method/mcc.yaml
  ISDA: --config method/isda.yaml
  TSA: --config method/tsa.yaml
  PTSFA: --config method/ptsfa.yaml
  FixBi: --config method/fixbi.yaml
