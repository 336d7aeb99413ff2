# Log to Weights & Biases too:  capzoo fit --config zoo/xlan.yaml --config zoo/wandb.yaml
# It needs `wandb login`, or --wandb.offline true. Photos and the model are uploaded only if you ask: see docs/training.md.
wandb:
  enabled: true
