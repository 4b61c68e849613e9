extends: _data.yaml
output: runs/openood/imagenet200/baseline
method:
  name: erm
