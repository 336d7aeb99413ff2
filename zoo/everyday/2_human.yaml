# The second stage of the default model, which gives the human captions more weight. See docs/everyday.md.
extend_vocabulary: true
data:
  batch_size: 28
  min_count: 8
recipe:
  optimizer: adamw
  lr: 1.0e-3
  betas: [0.9, 0.98]
  weight_decay: 0.1
  schedule: cosine
  warmup_steps: 60
trainer:
  max_epochs: 3
  precision: bf16-mixed
  gradient_clip_val: 0.5
no_repeat_words: true
length_penalty: 1.0
