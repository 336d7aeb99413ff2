# A Weights & Biases sweep over X-LAN's learning rate and dropout:  wandb sweep --project captions docs/examples/sweep.yaml
# For your own data, add --data.root and its folder to the command.
program: capzoo
command: ["${program}", fit, --config, zoo/xlan.yaml, --config, zoo/wandb.yaml, "${args}"]
method: random
run_cap: 12
metric:
  name: val/cider_d
  goal: maximize
parameters:  # any option of `capzoo fit`, without its dashes
  recipe.lr:
    distribution: log_uniform_values
    min: 0.0003
    max: 0.005
  model.dropout:
    values: [0.1, 0.3, 0.5]
