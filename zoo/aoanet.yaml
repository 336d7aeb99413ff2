# AoANet at laptop size:  capzoo fit --config zoo/aoanet.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.AoANet
  init_args:
    width: 256
    word_width: 256
    heads: 4
    refining_layers: 2
    dropout: 0.3
    aoa_dropout: 0.1
    attention_dropout: 0.1
    tie_embeddings: true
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
  warmup_steps: 150
  label_smoothing: 0.1
trainer:
  max_epochs: 8
  gradient_clip_val: 0.5
