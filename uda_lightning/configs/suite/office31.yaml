# Office-31 with ResNet-50.
# Published figures are from the README of thuml/Transfer-Learning-Library, which trains with SGD and keeps the best
# epoch by target accuracy. DSAN's and FixBi's are their authors'. IDAL's were not available.
arguments: --config office31.yaml
scenarios:
  A→W: --data.source amazon --data.target webcam
  D→W: --data.source dslr --data.target webcam
  W→D: --data.source webcam --data.target dslr
  A→D: --data.source amazon --data.target dslr
  D→A: --data.source dslr --data.target amazon
  W→A: --data.source webcam --data.target amazon
methods:
  DAN: --config method/dan.yaml
  DANN: --config method/dann.yaml
  CDAN: --config method/cdan.yaml
  DSAN: --config method/dsan.yaml
  MCC: --config method/mcc.yaml
  TSA: --config method/tsa.yaml
  FixBi: --config method/fixbi.yaml
  IDAL: ""
seeds: [0, 1, 2]
published:
  SourceOnly: {A→W: 75.8, D→W: 95.5, W→D: 99.0, A→D: 79.3, D→A: 63.6, W→A: 63.8, mean: 79.5}
  DAN: {A→W: 84.2, D→W: 98.4, W→D: 100.0, A→D: 87.3, D→A: 66.9, W→A: 65.2, mean: 83.7}
  DANN: {A→W: 91.4, D→W: 97.9, W→D: 100.0, A→D: 83.6, D→A: 73.3, W→A: 70.4, mean: 86.1}
  CDAN: {A→W: 93.8, D→W: 98.5, W→D: 100.0, A→D: 89.9, D→A: 73.4, W→A: 70.4, mean: 87.7}
  MCC: {A→W: 94.1, D→W: 98.4, W→D: 99.8, A→D: 95.6, D→A: 75.5, W→A: 74.2, mean: 89.6}
  DSAN: {mean: 88.4}
  FixBi: {mean: 91.4}
