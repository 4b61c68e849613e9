# Today's usual training of photographs, with intra-class mixup. The settings are our choice, and are not tuned.
extends: intra_mixup.yaml
output: runs/imagenette/modern
data:
  interpolation: bicubic
  augment:
    first_crop: 96
    crop: 192
    test_crop: 224  # Resized crops show objects larger than a central crop does.
    resized_crop: {scale: [0.35, 1.0]}  # A short training cannot learn from the smallest crops.
    policy: rand
    erase: 0.25
optim:
  label_smoothing: 0.1
  decay_norms_and_biases: false
