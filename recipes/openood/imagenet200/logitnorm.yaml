extends: _data.yaml
output: runs/openood/imagenet200/logitnorm
method:
  name: logitnorm
  tau: 0.04
