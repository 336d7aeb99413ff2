# SCA-CNN (S-C) at its authors' sizes and recipe for COCO, on one layer of ResNet-152.
#   capzoo fit --config zoo/paper/sca_cnn_sc.yaml --data.root path/to/coco
# For VGG, add --backbone.name vgg19.tv_in1k. The authors' batch for Flickr8k, 16 captions, is --data.batch_size 3.
model:
  class_path: capzoo.SCACNN
  init_args:
    order: s-c
    layers: 1
    width: 1000
    word_width: 100
    attention_width: 512
    dropout: 0.5
backbone:
  name: resnet152.tv_in1k
data:
  batch_size: 13  # 65 captions, for the authors' 64
  restval: false
  max_words: 30
recipe:
  optimizer: adadelta
  lr: 1.0
  momentum: 0.95
  eps: 1.0e-6
  weight_decay: 1.7e-5  # the gradient of 1e-4 * w^2, over the 12 or so words that the authors' loss sums
  patience: 5
trainer:
  max_epochs: 50
beam_size: 5
max_length: 30
