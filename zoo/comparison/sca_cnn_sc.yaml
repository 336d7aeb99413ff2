# What `make zoo` changes in zoo/sca_cnn_sc.yaml, for its short runs.
model:
  init_args:
    attention_width: 96
    dropout: 0.25
recipe:
  lr: 0.0025
  label_smoothing: 0.1
