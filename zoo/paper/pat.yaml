# The Position-Aware Transformer at full size, for COCO. The depth, backbone and recipe are ours, not the paper's.
#   capzoo fit --config zoo/paper/pat.yaml --data.root path/to/coco
model:
  class_path: capzoo.PositionAwareTransformer
  init_args:
    width: 512
    heads: 8
    feed_forward_width: 2048
    encoder_layers: 3
    decoder_layers: 3
    dropout: 0.1
backbone:
  name: resnet101.tv_in1k
data:
  batch_size: 20
  max_words: 16
recipe:
  optimizer: adam
  lr: 4.0e-4
  betas: [0.9, 0.98]
  eps: 1.0e-9
  schedule: inverse_sqrt
  warmup_steps: 10000
  label_smoothing: 0.1
trainer:
  max_epochs: 30
  gradient_clip_val: 1.0
beam_size: 3
