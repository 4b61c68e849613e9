extends: _data.yaml
output: runs/openood/cifar10/logitnorm
method:
  name: logitnorm
  tau: 0.04
