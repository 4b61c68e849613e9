# Near-OOD AUROC without outliers, in twice the time of `record`. docs/performance.md has its figures.
# The settings were chosen on validation images, and on 1,000 of TinyImageNet's.
extends: _training.yaml
output: runs/cifar10-fast/detect
data:
  augment:
    first_crop: [17, 17, 17, 17, 24, 24, 24, 24, 24]
    pad: 3
    brightness: 0.2
    contrast: 0.2
    saturation: 0.2
    erase: 0.25
method:
  name: logitnorm
optim:
  epochs: 20
  lr: 0.14
  head_lr: 0.002
  weight_decay: 2  # Of the head alone, since Muon's filters need none.
  decay_norms_and_biases: false
eval:
  scores: [msp, cos]
  mirror: true
