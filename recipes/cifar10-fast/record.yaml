# CIFAR-10's accuracy as soon as possible. docs/performance.md sets it beside airbench.
extends: _training.yaml
output: runs/cifar10-fast/record
data:
  val_fraction: 0.01  # They only set the thresholds.
  augment: {first_crop: [17, 17, 25, 25, 25]}
model:
  zero_head: true
optim:
  epochs: 10
  label_smoothing: 0.2
  # A small head that decays keeps the logits small, and so the filters go on learning.
  head_lr: 0.01
  sgd_lr: 53  # The gradients that so small a head passes on are tiny.
  weight_decay: 0.002
eval:
  scores: [msp, energy, cos]
