# The default model's second stage, which goes after zoo/scst.yaml.
scst:
  samples: 4
  variety_weight: 0.5
data:
  batch_size: 8
recipe:
  warmup_steps: 5
trainer:
  max_epochs: 1
  max_steps: 80
  limit_val_batches: 0 # the last weights are kept, since the gain is in CHAIR and not in CIDEr-D
beam_size: 3
length_penalty: 0.7
no_repeat_ngram_size: 3
