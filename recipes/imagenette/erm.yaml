extends: _data.yaml
output: runs/imagenette/erm
method:
  name: erm
