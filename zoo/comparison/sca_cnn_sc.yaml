# What `make zoo` changes in zoo/sca_cnn_sc.yaml, for its short runs.
model:
  init_args:
    dropout: 0.2
    pooled: true
recipe:
  lr: 0.003
  label_smoothing: 0.1
