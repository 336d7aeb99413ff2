# Log to Weights & Biases too:  capzoo fit --config zoo/xlan.yaml --config zoo/wandb.yaml
# It needs `wandb login`, or --wandb.offline true. The other keys are in docs/training.md.
wandb:
  enabled: true
