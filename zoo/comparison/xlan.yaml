# What `make zoo` changes in zoo/xlan.yaml, for its short runs.
model:
  init_args:
    dropout: 0.15
    update_dropout: 0.15
recipe:
  lr: 0.003
  label_smoothing: 0.1
