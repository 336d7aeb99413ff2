# Log to Weights & Biases too:  capzoo fit --config zoo/xlan.yaml --config zoo/wandb.yaml
# It needs `wandb login`, or --wandb.offline true.
wandb:
  enabled: true
  examples: 16
  log_model: true
