# Plain DSAN on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.DSAN
  init_args:
    class_mmd_weight: 0.5
