# The first stage of the default model. docs/everyday.md has the data and all the commands.
model:
  class_path: capzoo.GLIED
  init_args:
    width: 256
    heads: 4
    feed_forward_width: 768
    attributes: 10
    attribute_words: 1000
    dropout: 0.15
    attribute_dropout: 0.3
    tie_embeddings: true
backbone:
  name: google/siglip-base-patch16-224
  precision: bfloat16
data:
  batch_size: 24
  min_count: 5
recipe:
  optimizer: adamw
  lr: 1.5e-3
  betas: [0.9, 0.98]
  weight_decay: 0.1
  schedule: cosine
  warmup_steps: 150
trainer:
  max_epochs: 6
  precision: bf16-mixed
  gradient_clip_val: 0.5
no_repeat_words: true
