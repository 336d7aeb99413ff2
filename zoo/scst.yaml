# Self-critical training, for any model:  capzoo fit --config zoo/scst.yaml --init_from runs/xlan/version_0
# It sets the whole recipe, so it gives the same run with or without the model's own config before it.
scst:
  enabled: true
  baseline: mean
  samples: 5
  temperature: 0.7
data:
  batch_size: 32
recipe:
  optimizer: adam
  lr: 1.0e-4
  betas: [0.9, 0.98]
  eps: 1.0e-8
  weight_decay: 0.0
  schedule: cosine
  warmup_steps: 20
  weight_averaging: 0.0
  patience: 5
trainer:
  max_epochs: 2
  gradient_clip_val: 0.5
  gradient_clip_algorithm: norm
