# The demo's setting. `fastood demo` writes these betons to fastood-demo/data.
data:
  root: fastood-demo/data
  train: train.beton
  test: test.beton
  val_fraction: 0.05
  keep_copies: true          # The published test set, whole.
  holdout:
    group: [bags]            # L1: nothing like it is known
    class: [Shirt, Sandal]   # L2: other tops and other footwear are known
  outliers: photo-crops.beton
  outlier_val_fraction: 0.05
  ood: {digits: digits.beton, noise: noise.beton}
  mean: 0.286
  std: 0.353
  augment: {pad: 1, flip: true}
model:
  name: small-cnn
optim:
  epochs: 2
  batch_size: 128
  lr: 0.1
  schedule: cosine
  warmup: 0.1
eval:
  scores: [msp, energy, cos, msp+cos]   # ODIN would triple the time of an evaluation.
detector:
  score: energy
  accept: 0.9                # So short a training catches few new kinds at the default 0.95.
  reject: 0.8                # It counts only if both gates are given one score.
runtime:
  compile: false             # Compiling would take longer than the training.
