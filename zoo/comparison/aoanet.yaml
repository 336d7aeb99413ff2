# What `make zoo` changes in zoo/aoanet.yaml, for its short runs.
model:
  init_args:
    dropout: 0.15
    refining_layers: 1
recipe:
  lr: 0.003
