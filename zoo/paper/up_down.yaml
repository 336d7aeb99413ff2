# Up-Down at the paper's size, in the form and with the recipe of ImageCaptioning.pytorch's updown.yml.
#   capzoo fit --config zoo/paper/up_down.yaml --data.root path/to/coco --data.features path/to/regions
# Without --data.features, the grid of the detector's trunk, ResNet-101, stands in for the regions.
model:
  class_path: capzoo.UpDown
  init_args:
    width: 1000
    word_width: 1000
    attention_width: 512
    embed_inputs: true
    dropout: 0.5
backbone:
  name: resnet101.tv_in1k
data:
  batch_size: 10
  min_count: 6
  max_words: 16
recipe:
  optimizer: adam
  lr: 5.0e-4
  schedule: step
  decay_factor: 0.8
  decay_epochs: 3
  scheduled_sampling: {limit: 0.25, start: 0, every: 5, increase: 0.05}
  patience: null
trainer:
  max_epochs: 30
  gradient_clip_val: 0.1
  gradient_clip_algorithm: value
beam_size: 5
