# The X-LAN authors' self-critical stage on COCO, on one GPU. The architecture and the data come from the model.
#   capzoo fit --config zoo/paper/xlan_scst.yaml --init_from runs/xlan/version_0
model:
  class_path: capzoo.XLAN
  init_args:
    attention_dropout: 0.0
scst:
  enabled: true
  baseline: greedy
  samples: 5
data:
  batch_size: 20
recipe:
  optimizer: adam
  lr: 1.0e-5
  betas: [0.9, 0.999]
  eps: 1.0e-8
  weight_decay: 0.0
  schedule: plateau
  warmup_steps: 0
  decay_factor: 0.8
  decay_epochs: 3
  weight_averaging: 0.0
  patience: null
trainer:
  max_epochs: 35
  gradient_clip_val: 0.1
  gradient_clip_algorithm: value
beam_size: 3
