# VisDA-2017 with ResNet-101, by the mean of the classes' accuracies.
# Published figures are from the README of thuml/Transfer-Learning-Library, which trains with SGD and keeps the best
# epoch by target accuracy. DSAN's and FixBi's are their authors'. IDAL's were not available.
scenarios:
  train→validation: --config visda2017.yaml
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
score: target_balanced_accuracy
published:
  SourceOnly: {train→validation: 51.7}
  DAN: {train→validation: 66.4}
  DANN: {train→validation: 79.5}
  CDAN: {train→validation: 80.1}
  MCC: {train→validation: 83.6}
  DSAN: {train→validation: 75.1}
  FixBi: {train→validation: 87.2}
