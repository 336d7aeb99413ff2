# What `make zoo` changes in zoo/pat.yaml, for its short runs.
model:
  init_args:
    dropout: 0.1
    low_level: 4
    pooled: true
    smoothing: false
    width: 224
    feed_forward_width: 512
recipe:
  lr: 0.0015
