# Plain MLSP on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.MLSP
  init_args:
    reconstruction_weight: null
    normal_weight: null
    count_weight: null
    radius: null
    mixup: null
    region: cell
