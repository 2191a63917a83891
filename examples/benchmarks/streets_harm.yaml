# The scene recipe where the sensor stays the same, and only the place changes.
arguments: --config scenes_cpu.yaml --report false
scenarios:
  kitti→kitti: >-
    --data.source data/streets/kitti/train --data.target data/streets/kitti/test
    --data.source_classes "{road: [40, 44], sidewalk: 48, built: [50, 51, 80, 81], vegetation: [70, 71, 72], vehicle: [10, 18, 20]}"
    --data.target_classes "{road: [40, 44], sidewalk: 48, built: [50, 51, 80, 81], vegetation: [70, 71, 72], vehicle: [10, 18, 20]}"
  nuscenes→nuscenes: >-
    --data.source data/streets/nuscenes/train --data.target data/streets/nuscenes/test
    --data.source_classes "{road: 11, sidewalk: 64, built: 6, vegetation: 5, vehicle: 65}"
    --data.target_classes "{road: 11, sidewalk: 64, built: 6, vegetation: 5, vehicle: 65}"
methods:
  Adapted anyway: --model.least_spacing_ratio 1
  SourceOnly: --config method/source_only.yaml --trainer.max_epochs 16
  Recipe: ""
seeds: [0, 1, 2]
score: target_miou
