extends: [_data.yaml, _outliers.yaml, _mixing.yaml, ../parts/_mixoe_cut.yaml]
output: runs/groceries/mixoe_cut
