# ClipCap at laptop size:  PYTHONPATH=docs/examples capzoo fit --config docs/examples/clipcap.yaml
model:
  class_path: clipcap.ClipCap
  init_args:
    language_model: distilbert/distilgpt2
    layers: 2
backbone:
  name: google/siglip-base-patch16-224
data:
  batch_size: 8
  min_count: 1
  max_words: 31 # tokens, for this model
recipe:
  optimizer: adamw
  lr: 3.0e-4
  schedule: cosine
  warmup_steps: 20
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
