extends: [_data.yaml, _outliers.yaml, _mixing.yaml, ../parts/_ternary_mixoe.yaml]
output: runs/groceries/ternary_mixoe_paper
