extends: _training.yaml
data:
  val_ood: {tin: val_tin.beton}
  augment: {pad: 4}
model:
  name: resnet18-cifar
optim:
  epochs: 100
  batch_size: 128
