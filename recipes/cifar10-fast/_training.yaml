# CIFAR-10 in minutes: the sets and scores of the intra-class mixup paper, with another network and optimiser.
# The network is airbench's, and the settings were chosen for plain training, on validation images.
extends: ../cifar10/_data.yaml
data:
  val_fraction: 0.02
  ood: {svhn: null, places365: null, textures: null, lsun: null}  # Large downloads.
  augment:
    pad: 2
    reflect: true
    flip: alternate
    # Whitening takes a pixel off these sizes, and what is left halves three times with nothing over.
    first_crop: [17, 17, 17, 17, 25, 25, 25, 25]
model:
  name: fast-cnn
  options: {widths: [64, 256, 256]}
optim:
  name: muon
  epochs: 14
  batch_size: 1000
  lr: 0.16
  adamw_lr: 0.02
  momentum: 0.6
  nesterov: true
  beta2: 0.95
  weight_decay: 0
  schedule: linear
runtime:
  precision: fastest
