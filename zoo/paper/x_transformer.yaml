# X-Transformer as its authors trained it on COCO, with 40 images on each of 4 GPUs, but by Adam and not RAdam.
#   capzoo fit --config zoo/paper/x_transformer.yaml --data.root path/to/coco --data.features path/to/regions
# Without --data.features, the grid of the detector's trunk, ResNet-101, stands in for the regions.
model:
  class_path: capzoo.XTransformer
  init_args:
    width: 768
    heads: 8
    feed_forward_width: 3072
    encoder_layers: 6
    decoder_layers: 6
    max_regions: 50
    dropout: 0.5
    update_dropout: 0.3
    attention_dropout: 0.1
    word_dropout: 0.1
backbone:
  name: resnet101.tv_in1k
data:
  batch_size: 40
  min_count: 6
  max_words: 16
recipe:
  optimizer: adam
  lr: 3.608e-4  # the peak of 768^-0.5 * min(step^-0.5, step * 10000^-1.5)
  betas: [0.9, 0.98]
  eps: 1.0e-9
  schedule: inverse_sqrt
  warmup_steps: 10000
  label_smoothing: 0.1
  patience: null
trainer:
  max_epochs: 70
  gradient_clip_val: 0.1
  gradient_clip_algorithm: value
beam_size: 2
