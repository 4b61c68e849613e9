extends: [_data.yaml, _outliers.yaml, ../parts/_oe.yaml]
output: runs/groceries/oe
