data:
  outliers: imagenette-128/train.beton
