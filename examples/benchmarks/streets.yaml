# The scene recipe between two LiDARs. docs/results.md describes the data.
arguments: --config scenes_cpu.yaml --report false
scenarios:
  kitti→nuscenes: >-
    --data.source data/streets/kitti --data.target data/streets/nuscenes
    --data.source_classes "{road: [40, 44], sidewalk: 48, built: [50, 51, 80, 81], vegetation: [70, 71, 72], vehicle: [10, 18, 20]}"
    --data.target_classes "{road: 11, sidewalk: 64, built: 6, vegetation: 5, vehicle: 65}"
  nuscenes→kitti: >-
    --data.source data/streets/nuscenes --data.target data/streets/kitti
    --data.source_classes "{road: 11, sidewalk: 64, built: 6, vegetation: 5, vehicle: 65}"
    --data.target_classes "{road: [40, 44], sidewalk: 48, built: [50, 51, 80, 81], vegetation: [70, 71, 72], vehicle: [10, 18, 20]}"
methods:
  # These two get as many epochs as the recipe has with its self-training.
  SourceOnly: --config method/source_only.yaml --trainer.max_epochs 16
  Oracle: --config oracle.yaml --trainer.max_epochs 16
  Recipe: ""
seeds: [0, 1, 2]
score: target_miou
