# Plain FixBi on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.FixBi
  init_args:
    warmup_epochs: null
    mixup_weight: 1.0
    penalty_weight: 1.0
    matching_weight: 1.0
    consistency_weight: 1.0
    unsure_deviations: 2.0
    domain_weight: 1.0
    discriminator_width: 1024
