extends: _data.yaml
model:
  init: runs/openood/imagenet/baseline
optim:
  epochs: 30
  lr: 0.001
