# Plain PTSFA on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.PTSFA
  init_args:
    warmup_epochs: null
    stage_epochs: null
    max_strength: 0.25
    temperature: 2.0
    augmentation_weight: 1.0
    source_approach_weight: 1.0
    target_approach_weight: 1.0
    augment: true
    selection: ratio
    share_step: null
    decrease_source: true
    increase_target: true
    pseudo_labels: pool
