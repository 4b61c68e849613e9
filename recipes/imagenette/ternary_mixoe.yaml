extends: _data.yaml
output: runs/imagenette/ternary_mixoe
data:
  outliers: places365-256/val.beton
  ood: {places365: null}  # It supplies the outliers, so it is no fair test.
method:
  name: ternary_mixoe
  partners: batch
optim:
  lr: 0.02  # The loss has three times the weight of plain training's.
