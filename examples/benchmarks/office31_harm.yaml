# The default image recipe where its assumptions fail. Run lopsided_images.py first.
arguments: --config images_cpu.yaml --report false
scenarios:
  webcam→lopsided amazon: --data.source data/office31/webcam --data.target data/office31_lopsided
  webcam→five classes of amazon: --data.source data/office31/webcam --data.target data/office31_five
methods:
  IDAL: --config method/idal.yaml
  Recipe without balancing: --model.balance_target false
  Recipe: ""
seeds: [0, 1, 2]
