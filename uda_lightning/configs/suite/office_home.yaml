# Office-Home with ResNet-50.
# Published figures are from the README of thuml/Transfer-Learning-Library, which trains with SGD and keeps the best
# epoch by target accuracy. DSAN's and FixBi's are their authors'. IDAL's were not available.
arguments: --config office_home.yaml
scenarios:
  Ar→Cl: --data.source art --data.target clipart
  Ar→Pr: --data.source art --data.target product
  Ar→Rw: --data.source art --data.target real_world
  Cl→Ar: --data.source clipart --data.target art
  Cl→Pr: --data.source clipart --data.target product
  Cl→Rw: --data.source clipart --data.target real_world
  Pr→Ar: --data.source product --data.target art
  Pr→Cl: --data.source product --data.target clipart
  Pr→Rw: --data.source product --data.target real_world
  Rw→Ar: --data.source real_world --data.target art
  Rw→Cl: --data.source real_world --data.target clipart
  Rw→Pr: --data.source real_world --data.target product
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
  SourceOnly: {Ar→Cl: 41.1, Pr→Rw: 71.8, mean: 58.4}
  DAN: {Ar→Cl: 45.6, Pr→Rw: 74.5, mean: 61.4}
  DANN: {Ar→Cl: 53.8, Pr→Rw: 77.9, mean: 65.2}
  CDAN: {Ar→Cl: 55.2, Pr→Rw: 80.5, mean: 68.8}
  MCC: {Ar→Cl: 58.4, Pr→Rw: 81.8, mean: 72.4}
  DSAN: {mean: 67.6}
  FixBi: {mean: 72.7}
