# What `make zoo` changes in zoo/show_tell.yaml, for its short runs.
model:
  init_args:
    width: 416
    dropout: 0.15
recipe:
  lr: 0.003
