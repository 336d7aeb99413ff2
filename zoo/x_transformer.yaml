# X-Transformer at laptop size:  capzoo fit --config zoo/x_transformer.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.XTransformer
  init_args:
    width: 224
    heads: 4
    feed_forward_width: 448
    encoder_layers: 1
    decoder_layers: 2
    dropout: 0.2
    update_dropout: 0.2
    attention_dropout: 0.0
    word_dropout: 0.1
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
