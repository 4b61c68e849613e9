extends: _training.yaml
output: runs/cifar10-fast/erm
method:
  name: erm
