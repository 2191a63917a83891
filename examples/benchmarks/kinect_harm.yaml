# The default point recipe where adapting could do harm. Run small_target.py first.
arguments: --config points_cpu.yaml --report false
scenarios:
  modelnet10→150 of kinect: --data.source data/modelnet10 --data.target data/kinect_150
  kinect→modelnet10: --data.source data/kinect --data.target data/modelnet10
  modelnet10→modelnet10: --data.source data/modelnet10 --data.target data/modelnet10
  cad→scan: --data.source data/cad2scan/cad --data.target data/cad2scan/scan
methods:
  Sensor alone: --model.fit_sensor false --self_training.rounds 0 --trainer.max_epochs 55
  Recipe: ""
