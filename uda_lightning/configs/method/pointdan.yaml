# Plain PointDAN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.PointDAN
  init_args:
    disagreement_weight: 1.0
    mmd_weight: 1.0
    num_nodes: 64
