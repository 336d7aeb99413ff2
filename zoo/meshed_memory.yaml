# Meshed-Memory at laptop size:  capzoo fit --config zoo/meshed_memory.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.MeshedMemory
  init_args:
    width: 208
    heads: 4
    feed_forward_width: 512
    encoder_layers: 2
    decoder_layers: 2
    memory_slots: 20
    dropout: 0.15
    tie_embeddings: true
backbone:
  name: facebook/dinov2-small
data:
  batch_size: 20
recipe:
  optimizer: adamw
  lr: 1.2e-3
  betas: [0.9, 0.98]
  weight_decay: 0.1
  schedule: cosine
  warmup_steps: 150
  label_smoothing: 0.1
trainer:
  max_epochs: 8
  gradient_clip_val: 0.5
