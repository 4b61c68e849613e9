extends: _data.yaml
output: runs/groceries/baseline
method:
  name: erm
