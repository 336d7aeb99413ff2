# The default model's first stage, which goes after zoo/smolvlm.yaml. docs/general.md has the data and the commands.
data:
  also_weights: [2]
recipe:
  lr: 3.0e-4
beam_size: 3
length_penalty: 0.7
