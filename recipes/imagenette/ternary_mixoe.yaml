extends: [_data.yaml, ../parts/_ternary_mixoe.yaml]
output: runs/imagenette/ternary_mixoe
data:
  outliers: places365-256/val.beton
  ood: {places365: null}  # It supplies the outliers, so it is no fair test.
method:
  partners: batch
optim:
  lr: 0.005  # The loss has eleven times the weight of plain training's.
