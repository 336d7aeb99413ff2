# Meshed-Memory at the paper's size, with the cross-entropy recipe of the authors' code. A step has 50 captions.
#   capzoo fit --config zoo/paper/meshed_memory.yaml --data.root path/to/coco --data.features path/to/regions
# Without --data.features, the grid of the detector's trunk, ResNet-101, stands in for the regions.
model:
  class_path: capzoo.MeshedMemory
  init_args:
    width: 512
    heads: 8
    feed_forward_width: 2048
    encoder_layers: 3
    decoder_layers: 3
    memory_slots: 40
    dropout: 0.1
backbone:
  name: resnet101.tv_in1k
data:
  batch_size: 10
  min_count: 5
recipe:
  optimizer: adam
  lr: 4.419e-4  # the peak of 512^-0.5 * min(step^-0.5, step * 10000^-1.5)
  betas: [0.9, 0.98]
  schedule: inverse_sqrt
  warmup_steps: 10000
  patience: 5
trainer:
  max_epochs: 100
beam_size: 5
