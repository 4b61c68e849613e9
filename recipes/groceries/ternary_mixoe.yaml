extends: [_data.yaml, _outliers.yaml]
output: runs/groceries/ternary_mixoe
method:
  name: ternary_mixoe
