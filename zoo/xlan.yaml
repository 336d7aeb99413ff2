# X-LAN at laptop size:  capzoo fit --config zoo/xlan.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.XLAN
  init_args:
    width: 256
    heads: 4
    encoder_blocks: 1
    dropout: 0.3
    update_dropout: 0.3
    attention_dropout: 0.0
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
trainer:
  max_epochs: 8
  gradient_clip_val: 0.5
