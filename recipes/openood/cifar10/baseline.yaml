extends: _data.yaml
output: runs/openood/cifar10/baseline
method:
  name: erm
