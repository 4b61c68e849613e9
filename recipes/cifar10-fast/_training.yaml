# CIFAR-10 in minutes: the sets and scores of the intra-class mixup paper, with another network and optimiser.
# The settings were chosen on validation images; docs/performance.md has what was tried.
extends: ../cifar10/_data.yaml
data:
  val_fraction: 0.02
  ood: {svhn: null, places365: null, textures: null, lsun: null}  # Large downloads.
  augment: {pad: 2, reflect: true, flip: alternate}
model:
  name: fast-cnn
optim:
  name: muon
  epochs: 20
  batch_size: 500
  lr: 0.13
  adamw_lr: 0.02
  momentum: 0.6
  nesterov: true
  beta2: 0.95
  weight_decay: 0
  schedule: linear
runtime:
  precision: fastest
