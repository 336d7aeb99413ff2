# Up-Down at laptop size:  PYTHONPATH=docs/examples capzoo fit --config docs/examples/updown.yaml
model:
  class_path: updown.UpDown
  init_args:
    width: 256
    attention_width: 128
    dropout: 0.3
backbone:
  name: facebook/dinov2-small
data:
  batch_size: 20
recipe:
  optimizer: adamw
  lr: 2.0e-3
  betas: [0.9, 0.98]
  weight_decay: 0.1
  schedule: cosine
  warmup_steps: 50
trainer:
  max_epochs: 8
  gradient_clip_val: 0.5
