# PTSFA's ablations on PointDA-10. The published figures are tables 3, 4 and 7 of its paper (arXiv 2311.16474).
scenarios:
  M→S: --config pointda_m2s.yaml
  M→S*: --config pointda_m2sc.yaml
  S→M: --config pointda_s2m.yaml
  S→S*: --config pointda_s2sc.yaml
  S*→M: --config pointda_sc2m.yaml
  S*→S: --config pointda_sc2s.yaml
methods:
  TSFA: --model.source_approach_weight 0 --model.target_approach_weight 0 --model.decrease_source false --model.increase_target false
  IDA: --model.augment false --model.decrease_source false --model.increase_target false
  TSFA + IDA: --model.decrease_source false --model.increase_target false
  TSFA + PTA: --model.source_approach_weight 0 --model.target_approach_weight 0
  IDA + PTA: --model.augment false
  PTSFA: --config method/ptsfa.yaml
  TSFA + increasing target: --model.source_approach_weight 0 --model.target_approach_weight 0 --model.decrease_source false
  TSFA + decreasing source: --model.source_approach_weight 0 --model.target_approach_weight 0 --model.increase_target false
  Target approaching only: --model.source_approach_weight 0
  Source approaching only: --model.target_approach_weight 0
seeds: [0, 1, 2]
published:
  SourceOnly: {M→S: 83.3, M→S*: 43.8, S→M: 75.5, S→S*: 42.5, S*→M: 63.8, S*→S: 64.2, mean: 62.2}
  TSFA: {M→S: 86.8, M→S*: 57.4, S→M: 85.5, S→S*: 56.0, S*→M: 80.8, S*→S: 79.3, mean: 74.3}
  IDA: {M→S: 85.3, M→S*: 52.2, S→M: 80.7, S→S*: 55.8, S*→M: 68.5, S*→S: 72.6, mean: 69.2}
  TSFA + IDA: {M→S: 84.2, M→S*: 54.3, S→M: 81.3, S→S*: 55.0, S*→M: 65.5, S*→S: 71.3, mean: 68.6}
  TSFA + PTA: {M→S: 87.5, M→S*: 58.2, S→M: 88.4, S→S*: 58.3, S*→M: 82.1, S*→S: 79.4, mean: 75.7}
  IDA + PTA: {M→S: 86.6, M→S*: 55.7, S→M: 84.7, S→S*: 55.7, S*→M: 81.9, S*→S: 79.1, mean: 74.0}
  PTSFA: {M→S: 86.6, M→S*: 58.5, S→M: 87.9, S→S*: 59.7, S*→M: 85.1, S*→S: 80.9, mean: 76.5}
  TSFA + increasing target: {M→S: 87.5, M→S*: 58.4, S→M: 85.9, S→S*: 56.9, S*→M: 79.3, S*→S: 77.3, mean: 74.7}
  TSFA + decreasing source: {M→S: 87.1, M→S*: 56.3, S→M: 89.1, S→S*: 58.1, S*→M: 82.1, S*→S: 79.8, mean: 75.4}
  Target approaching only: {M→S: 87.1, M→S*: 57.1, S→M: 89.6, S→S*: 59.6, S*→M: 82.9, S*→S: 80.9, mean: 76.1}
  Source approaching only: {M→S: 86.9, M→S*: 56.6, S→M: 89.9, S→S*: 58.6, S*→M: 83.8, S*→S: 81.1, mean: 76.2}
