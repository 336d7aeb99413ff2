# What `make zoo` changes in zoo/up_down.yaml, for its short runs.
model:
  init_args:
    width: 256
    word_width: 256
    dropout: 0.15
recipe:
  lr: 0.004
  label_smoothing: 0.1
