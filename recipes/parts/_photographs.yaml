# ImageNet-style training: torchvision's reference augmentation, and its evaluation.
data:
  root: data
  keep_copies: true  # The published figures are of the whole test sets.
  resize: 256
  augment:
    crop: 224
    resized_crop: {scale: [0.08, 1.0], ratio: [0.75, 1.3333]}
    flip: true
  ood:  # Our choice.
    textures: dtd-256/all.beton
    places365: places365-256/val.beton
optim:
  nesterov: true
  schedule: cosine
