# The settings of FFCV's ResNet-50 in 16 epochs (Leclerc et al.), which reports 73.8% on eight GPUs. FFCV also
# blurs before each strided convolution and stores its images larger, so expect a little less.
extends: _data.yaml
output: runs/imagenet/ffcv
data:
  resize: 293  # Evaluation sees seven eighths of the shorter side.
  augment:
    first_crop: [160, 160, 160, 160, 160, 160, 160, 160, 160, 160, 160, 160]
    crop: 192
    test_crop: 256
model:
  options: {zero_init_last: false}  # As torchvision's network begins.
optim:
  epochs: 16
  batch_size: 4096  # Over all GPUs. For one, set optim.batch_size=512 optim.accumulate=8.
  lr: 1.7
  nesterov: false
  schedule: linear
  warmup: 0.125
  label_smoothing: 0.1
  decay_norms_and_biases: false
eval:
  mirror: true
