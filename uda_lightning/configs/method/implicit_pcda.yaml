# Plain ImplicitPCDA on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.ImplicitPCDA
  init_args:
    distance_weight: 1.0
    num_queries: null
