extends: ../_imagenet.yaml
data:
  root: data/openood/imagenet200
  train: train_imagenet200-whole.beton
  val: val_imagenet200.beton
  test: test_imagenet200.beton
model:
  name: resnet18
optim:
  epochs: 90
