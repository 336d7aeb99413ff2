# Show and Tell at laptop size:  capzoo fit --config zoo/show_tell.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.ShowAndTell
  init_args:
    width: 448
    dropout: 0.35
    latch_image: true
    logit_scale: 3.0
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
  max_epochs: 10
  gradient_clip_val: 0.5
