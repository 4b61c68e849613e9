extends: ../_imagenet.yaml
data:
  root: data/openood/imagenet
  train: train_imagenet-whole.beton
  val: val_imagenet.beton
  test: test_imagenet.beton
model:
  name: resnet50
