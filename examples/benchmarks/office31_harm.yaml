# The default image recipe where its assumptions fail. Run lopsided_images.py first.
arguments: --config images_cpu.yaml --report false
scenarios:
  webcam→lopsided amazon: --data.source data/office31/webcam --data.target data/office31_lopsided
methods:
  AdaBN: --config method/adabn.yaml
  IDAL: --config method/idal.yaml
  Recipe: ""
