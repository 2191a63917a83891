# The default point recipe on real scans, beside its sensor without any adaptation. docs/results.md describes the data.
arguments: --config points_cpu.yaml --report false
scenarios:
  modelnet10→kinect: --data.source data/modelnet10 --data.target data/kinect
methods:
  Sensor alone: --model.fit_sensor false --self_training.rounds 0 --trainer.max_epochs 55
  Recipe: ""
seeds: [0, 1, 2]
