# Teach a trained model your own photos and words. docs/finetuning.md explains it.
#   capzoo fit --config zoo/finetune.yaml --init_from general --data.root DIR
# The epochs, the warm-up and finetune.keep follow from the data, unless you set them.
finetune:
  enabled: true
extend_vocabulary: true
data:
  min_count: 2
  max_words: 40
  batch_size: 16
recipe:
  optimizer: adam
  lr: 2.0e-3
  betas: [0.9, 0.98]
  weight_decay: 0.0
  schedule: cosine
  label_smoothing: 0.0
  weight_averaging: 0.0
  monitor: loss
  patience: null
trainer:
  gradient_clip_val: 1.0
  gradient_clip_algorithm: norm
