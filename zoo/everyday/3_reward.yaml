# The last stage of the default model, which goes after zoo/scst.yaml. See docs/everyday.md.
scst:
  temperature: 0.6
  variety_weight: 0.9
recipe:
  lr: 1.2e-4
trainer:
  precision: bf16-mixed
no_repeat_words: true
length_penalty: 1.0
beam_size: 5
