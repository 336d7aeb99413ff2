# SCA-CNN (cells then channels) at laptop size:  capzoo fit --config zoo/sca_cnn_sc.yaml --data.root path/to/flickr8k
model:
  class_path: capzoo.SCACNN
  init_args:
    order: s-c
    layers: 1
    width: 352
    word_width: 336
    attention_width: 32
    channels: 256
    unit_context: true
    dropout: 0.3
    tie_embeddings: true
backbone:
  name: resnet50.a1_in1k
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
