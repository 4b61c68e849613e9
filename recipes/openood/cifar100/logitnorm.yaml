extends: _data.yaml
output: runs/openood/cifar100/logitnorm
method:
  name: logitnorm
  tau: 0.04
