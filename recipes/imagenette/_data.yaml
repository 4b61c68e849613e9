# Howard's ten easily told classes of ImageNet. The settings are our choice.
extends: ../parts/_photographs.yaml
data:
  train: imagenette/train.beton
  test: imagenette/val.beton
model:
  name: resnet18
optim:
  epochs: 40
  batch_size: 64
  lr: 0.05
  warmup: 0.05
