# Plain FD on a recipe's data, backbone, optimiser and epochs, without whatever else the recipe adds.
recipe_extras: false
model:
  class_path: uda_lightning.FD
  init_args:
    distillation_weight: 1.0
    teacher_decay: 0.999
    teacher_temperature: 0.1
    student_temperature: 0.5
