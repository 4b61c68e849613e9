# What `fastood build` starts from. It adds the folders, and the epochs that suit the number of images.
data:
  train: photos.beton
  test_fraction: 0.15
  val_fraction: 0.2
  interpolation: bilinear  # As its photographs are converted, so that all images are resized alike.
model:
  name: hf:facebook/dinov2-small
  pretrained: true
  freeze: true
  layers: [3, 6, 9]
  salient: true
optim:  # Only a build that is asked to train reads these.
  name: adamw
  batch_size: 32
  lr: 0.002
  weight_decay: 0.01
  schedule: cosine
eval:
  scores: [msp, energy, knn, energy_knn]
  kernel_floor: 0.3  # The middle layers vary less than the last, and tell new kinds as well.
  knn_k: 5  # The usual 50 would reach past a small class.
detector:
  score: auto
  domain_score: knn
checkpoint:
  every: 10
