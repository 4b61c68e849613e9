extends: [_data.yaml, _outliers.yaml]
output: runs/groceries/mixoe
method:
  name: mixoe
