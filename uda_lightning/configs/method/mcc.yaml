# Plain MCC on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.MCC
  init_args:
    confusion_weight: 1.0
    temperature: 2.5
