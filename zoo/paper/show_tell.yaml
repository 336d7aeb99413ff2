# Show and Tell as its authors' code trains it on COCO, with the backbone frozen.
#   capzoo fit --config zoo/paper/show_tell.yaml --data.root path/to/coco
# For VGG's second fully connected layer, add --backbone.name vgg16.tv_in1k.
model:
  class_path: capzoo.ShowAndTell
  init_args:
    width: 512
    dropout: 0.3
    tie_embeddings: false
backbone:
  name: inception_v3.tf_in1k
data:
  batch_size: 6  # 30 captions, for the authors' 32
recipe:
  optimizer: sgd
  lr: 2.0
  momentum: 0.0
  schedule: step
  decay_factor: 0.5
  decay_epochs: 8
  patience: 10
trainer:
  max_epochs: 50
  gradient_clip_val: 5.0
beam_size: 20
