# The Position-Aware Transformer at laptop size:  capzoo fit --config zoo/pat.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.PositionAwareTransformer
  init_args:
    width: 192
    heads: 4
    feed_forward_width: 448
    encoder_layers: 1
    decoder_layers: 2
    dropout: 0.15
    tie_embeddings: true
backbone:
  name: resnet50.a1_in1k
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
