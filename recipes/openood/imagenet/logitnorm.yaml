extends: _fine_tuning.yaml
output: runs/openood/imagenet/logitnorm
method:
  name: logitnorm
  tau: 0.04
