# X-LAN as its authors trained it on COCO: bottom-up regions, and 10 images on each of 4 GPUs.
#   capzoo fit --config zoo/paper/xlan.yaml --data.root path/to/coco --data.features path/to/regions --trainer.devices 4
# Without --data.features, the grid of the detector's trunk, ResNet-101, stands in for the regions.
model:
  class_path: capzoo.XLAN
  init_args:
    width: 1024
    heads: 8
    encoder_blocks: 4
    dropout: 0.5
    update_dropout: 0.3
    attention_dropout: 0.1
    tie_embeddings: false
backbone:
  name: resnet101.tv_in1k
data:
  batch_size: 10
  min_count: 6
  max_words: 16
recipe:
  optimizer: adam
  lr: 3.125e-4  # the peak of 1024^-0.5 * min(step^-0.5, step * 10000^-1.5)
  betas: [0.9, 0.98]
  eps: 1.0e-9
  schedule: inverse_sqrt
  warmup_steps: 10000
  scheduled_sampling: {limit: 0.5, start: 6, every: 5, increase: 0.05}
  patience: null
trainer:
  max_epochs: 70
  gradient_clip_val: 0.5
beam_size: 3
