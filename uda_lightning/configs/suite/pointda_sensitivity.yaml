# PTSFA's settings on PointDA-10: table 5 and figures 4 to 6 of its paper (arXiv 2311.16474), with table 5's figures.
scenarios:
  M→S: --config pointda_m2s.yaml
  M→S*: --config pointda_m2sc.yaml
  S→M: --config pointda_s2m.yaml
  S→S*: --config pointda_s2sc.yaml
  S*→M: --config pointda_sc2m.yaml
  S*→S: --config pointda_sc2s.yaml
methods:
  kappa 0.05: --model.temperature 0.05
  kappa 0.1: --model.temperature 0.1
  kappa 0.5: --model.temperature 0.5
  kappa 1: --model.temperature 1
  kappa 2: --model.temperature 2
  kappa 3: --model.temperature 3
  kappa 5: --model.temperature 5
  kappa 10: --model.temperature 10
  tau 1: --model.stage_epochs 1
  tau 2: --model.stage_epochs 2
  tau 10: --model.stage_epochs 10
  tau 20: --model.stage_epochs 20
  Threshold selection: --model.selection threshold
  alpha 0.1: --model.augmentation_weight 0.1
  alpha 0.5: --model.augmentation_weight 0.5
  alpha 2: --model.augmentation_weight 2
  alpha 10: --model.augmentation_weight 10
seeds: [0, 1, 2]
published:
  kappa 0.05: {mean: 73.4}
  kappa 0.1: {mean: 73.2}
  kappa 0.5: {mean: 74.2}
  kappa 1: {mean: 75.1}
  kappa 2: {mean: 76.5}
  kappa 3: {mean: 76.0}
  kappa 5: {mean: 76.0}
  kappa 10: {mean: 76.0}
