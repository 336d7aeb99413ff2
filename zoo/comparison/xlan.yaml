# What `make zoo` changes in zoo/xlan.yaml, for its short runs.
recipe:
  lr: 2.5e-3
  label_smoothing: 0.1
