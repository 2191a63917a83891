# Not adaptation: SourceOnly trained on the target's own labels, to show what labelling would give.
recipe_extras: false
model:
  class_path: uda_lightning.SourceOnly
  init_args:
    normalization: shared
data:
  init_args:
    oracle: true
