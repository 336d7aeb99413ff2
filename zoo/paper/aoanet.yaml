# AoANet at the paper's size, with the recipe of ImageCaptioning.pytorch's aoa.yml.
#   capzoo fit --config zoo/paper/aoanet.yaml --data.root path/to/coco --data.features path/to/regions
# Without --data.features, the grid of the detector's trunk, ResNet-101, stands in for the regions.
model:
  class_path: capzoo.AoANet
  init_args:
    width: 1024
    word_width: 1024
    heads: 8
    refining_layers: 6
    dropout: 0.5
    aoa_dropout: 0.3
    attention_dropout: 0.1
backbone:
  name: resnet101.tv_in1k
data:
  batch_size: 10
  min_count: 6
  max_words: 16
recipe:
  optimizer: adam
  lr: 2.0e-4
  schedule: step
  decay_factor: 0.8
  decay_epochs: 3
  label_smoothing: 0.2
  scheduled_sampling: {limit: 0.5, start: 0, every: 5, increase: 0.05}
  patience: null
trainer:
  max_epochs: 25
  gradient_clip_val: 0.1
  gradient_clip_algorithm: value
