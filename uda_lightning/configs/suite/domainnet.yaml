# DomainNet with ResNet-101: the twelve pairs of four of its domains, with 345 classes.
# Published figures are from the README of thuml/Transfer-Learning-Library, which trains with SGD and keeps the best
# epoch by target accuracy. IDAL's were not available.
arguments: --config domainnet.yaml
scenarios:
  C→P: --data.source clipart --data.target painting
  C→R: --data.source clipart --data.target real
  C→S: --data.source clipart --data.target sketch
  P→C: --data.source painting --data.target clipart
  P→R: --data.source painting --data.target real
  P→S: --data.source painting --data.target sketch
  R→C: --data.source real --data.target clipart
  R→P: --data.source real --data.target painting
  R→S: --data.source real --data.target sketch
  S→C: --data.source sketch --data.target clipart
  S→P: --data.source sketch --data.target painting
  S→R: --data.source sketch --data.target real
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
  SourceOnly: {mean: 43.3}
  DAN: {mean: 48.4}
  DANN: {mean: 47.2}
  CDAN: {mean: 49.9}
  MCC: {mean: 48.9}
