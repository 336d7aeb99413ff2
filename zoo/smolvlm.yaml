# SmolVLM with LoRA, on the cached outputs of its frozen tower:  capzoo fit --config zoo/smolvlm.yaml --data.root DIR
# For the larger size, set backbone.name to HuggingFaceTB/SmolVLM-500M-Instruct.
model:
  class_path: capzoo.SmolVLM
  init_args:
    lora_rank: 16
backbone:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  precision: fastest
data:
  batch_size: 4
  min_count: 1
  max_words: 31 # tokens, for this model
recipe:
  optimizer: adamw
  lr: 4.0e-4
  schedule: cosine
  warmup_steps: 10
trainer:
  max_epochs: 1
  gradient_clip_val: 1.0
  gradient_clip_algorithm: norm
