# What `make zoo` changes in zoo/glied.yaml, for its short runs.
model:
  init_args:
    dropout: 0.1
recipe:
  lr: 0.002
