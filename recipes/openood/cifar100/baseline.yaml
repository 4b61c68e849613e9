extends: _data.yaml
output: runs/openood/cifar100/baseline
method:
  name: erm
