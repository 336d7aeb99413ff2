# What `make zoo` changes in zoo/sca_cnn_sc.yaml, for its short runs.
model:
  init_args:
    dropout: 0.2
recipe:
  lr: 3.0e-3
  label_smoothing: 0.1
