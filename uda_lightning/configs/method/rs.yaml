# Plain RS on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.RS
  init_args:
    shuffle_weight: null
