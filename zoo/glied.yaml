# GLIED at laptop size:  capzoo fit --config zoo/glied.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.GLIED
  init_args:
    width: 256
    heads: 4
    feed_forward_width: 768
    attributes: 10
    attribute_words: 1000
    dropout: 0.2
    attribute_dropout: 0.3
    tie_embeddings: true
backbone:
  name: facebook/dinov2-small
data:
  batch_size: 20
recipe:
  optimizer: adamw
  lr: 1.5e-3
  betas: [0.9, 0.98]
  weight_decay: 0.1
  schedule: cosine
  warmup_steps: 150
  label_smoothing: 0.1
trainer:
  max_epochs: 8
  gradient_clip_val: 0.5
