# The default image recipe against plain IDAL, on frozen ResNet-50 features of Office-31.
arguments: --config images_cpu.yaml --report false
scenarios:
  amazon→webcam: --data.source data/office31/amazon --data.target data/office31/webcam
  webcam→amazon: --data.source data/office31/webcam --data.target data/office31/amazon
methods:
  IDAL: --config method/idal.yaml
  Recipe without balancing: --model.balance_target false
  Recipe without neighbours: --self_training.neighbours 1
  Recipe without information maximisation: --self_training.information_weight 0
  Recipe: ""
seeds: [0, 1, 2]
