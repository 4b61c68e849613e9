extends: _data.yaml
output: runs/imagenet/erm
method:
  name: erm
