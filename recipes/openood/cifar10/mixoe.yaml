extends: _data.yaml
output: runs/openood/cifar10/mixoe
data:
  outliers: train_tin597.beton
  outlier_val_fraction: 0
model:
  init: runs/openood/cifar10/baseline  # Of a sweep, the run with the same seed.
method:
  name: mixoe
  lambda_per: batch
  passes: each
  mix: cut
  alpha: 0.1
  outlier_alpha: 1
  beta: 1
optim:
  epochs: 10
  lr: 0.001
