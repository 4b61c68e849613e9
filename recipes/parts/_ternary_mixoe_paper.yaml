# The settings of "Establishing baselines and introducing TernaryMixOE for fine-grained out-of-distribution
# detection" (Fleischmann, Bennette, Inkawhich). Those that the paper leaves out follow its first author's
# code and MixOE's. docs/datasets.md has the command that makes each file. All are stored at 512 px.
data:
  root: data
  val_fraction: 0  # Half of the test images set the thresholds, which the paper has no figures for.
  keep_copies: true  # The published figures are of the whole test sets.
  ood:  # The paper names no splits for these; they are our choice.
    dogs: stanford-dogs-512/all.beton
    places365: places365-512/val.beton
    cars: stanford-cars-512/test.beton
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  augment:
    crop: 448
    flip: true
    brightness: 0.12549  # 32 / 255
    saturation: 0.5
model:
  name: resnet50.tv2_in1k
  pretrained: true
optim:
  epochs: 100
  batch_size: 20
  lr: 0.005
  momentum: 0.9
  weight_decay: 0.00001
  milestones: [0.3, 0.6, 0.9]  # Every 30 epochs.
eval:
  scores: [msp, msp_t, energy]
  temperature: 1000
  balance_true_ood: true
