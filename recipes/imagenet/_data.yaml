# ImageNet-1K with the usual ResNet-50 settings, but for the cosine schedule and Nesterov's momentum.
extends: ../parts/_photographs.yaml
data:
  train: imagenet-256/train.beton
  test: imagenet-256/val.beton
  val_fraction: 0.01
model:
  name: resnet50
optim:
  epochs: 90
  batch_size: 256
  lr: 0.1
  weight_decay: 0.0001
