# Up-Down at laptop size:  capzoo fit --config zoo/up_down.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.UpDown
  init_args:
    width: 288
    word_width: 288
    attention_width: 128
    embed_inputs: true
    dropout: 0.3
    tie_embeddings: true
backbone:
  name: facebook/dinov2-small
data:
  batch_size: 20
recipe:
  optimizer: adamw
  lr: 3.0e-3
  betas: [0.9, 0.98]
  weight_decay: 0.1
  schedule: cosine
  warmup_steps: 150
trainer:
  max_epochs: 8
  gradient_clip_val: 0.5
