# The usual way to fine-tune a vision transformer, on any photographs. The settings are our choice.
extends: _data.yaml
output: runs/imagenette/vit
data:
  augment:
    resized_crop: {scale: [0.35, 1.0]}
    policy: rand
    erase: 0.25
model:
  name: vit_small_patch16_224.augreg_in21k_ft_in1k
  pretrained: true
  zero_head: true  # A random head's gradients would disturb the pretrained features.
  options: {drop_path_rate: 0.1}
method:
  name: inter_mixup
  mix: either
  alpha: 0.8
  partners: batch
optim:
  name: adamw
  epochs: 10
  lr: 0.0005
  final_lr: 0.000001
  layer_decay: 0.75
  nesterov: false
  weight_decay: 0.05
  decay_norms_and_biases: false
  warmup: 0.1
  label_smoothing: 0.1
  clip_norm: 1
