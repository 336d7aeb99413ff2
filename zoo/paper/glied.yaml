# GLIED at full size, for COCO with bottom-up regions. The number of attributes and the recipe are ours, not the paper's.
#   capzoo fit --config zoo/paper/glied.yaml --data.root path/to/coco --data.features path/to/regions
# Without --data.features, the grid of the detector's trunk, ResNet-101, stands in for the regions.
model:
  class_path: capzoo.GLIED
  init_args:
    width: 512
    heads: 8
    feed_forward_width: 2048
    attributes: 20
    attribute_words: 1000
    dropout: 0.1
    attribute_dropout: 0.1
backbone:
  name: resnet101.tv_in1k
data:
  batch_size: 20
  max_words: 16
recipe:
  optimizer: adam
  lr: 3.0e-4
  schedule: cosine
  warmup_steps: 2000
trainer:
  max_epochs: 25
  gradient_clip_val: 1.0
beam_size: 3
