extends: _data.yaml
output: runs/openood/imagenet200/oe
data:
  outliers: train_imagenet800-whole.beton
  outlier_val_fraction: 0
method:
  name: oe
  beta: 0.5
  outliers_per_image: 2
