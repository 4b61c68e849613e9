extends: _data.yaml
output: runs/openood/cifar100/oe
data:
  outliers: train_tin597.beton
  outlier_val_fraction: 0
method:
  name: oe
  beta: 0.5
  outliers_per_image: 2
