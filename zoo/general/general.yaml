# The default model, which goes after zoo/smolvlm.yaml. docs/general.md has the data and the commands.
recipe:
  lr: 3.0e-4
trainer:
  precision: bf16-mixed
beam_size: 3
length_penalty: 0.7
