# The settings of "Intra-Class Mixup for Out-of-Distribution Detection" (Ravikumar, Kodge, Garg, Roy).
# docs/datasets.md has the command that makes each file. All are stored at 32 px, the known sets' size.
data:
  root: data
  val_fraction: 0.1
  keep_copies: true  # The published figures are of the whole test sets.
  # Each known set takes itself out. The paper's text lists CIFAR-10 too, but none of its means holds it, so
  # a report's tables in that paper's layouts leave it out.
  ood:
    cifar10: cifar10/test.beton
    cifar100: cifar100/test.beton
    svhn: svhn/test.beton
    tinyimagenet: tinyimagenet/test.beton
    places365: places365-32/val.beton  # The paper names no splits for these three; they are our choice.
    textures: dtd-32/all.beton
    lsun: lsun-32/val.beton
    gaussian: noise-32/gaussian.beton  # The paper does not define its noise; ours is our choice.
    uniform: noise-32/uniform.beton
  mean: [0.485, 0.456, 0.406]  # Our choice: ImageNet's, for every set.
  std: [0.229, 0.224, 0.225]
  augment: {pad: 4, flip: true}  # Our choice: pad, crop back to the stored size, flip.
model:
  name: resnet18-cifar
optim:
  epochs: 100  # Our choice; the paper trains until convergence.
  batch_size: 128  # Our choice.
  lr: 0.01
  momentum: 0.9
  weight_decay: 0.0005
  milestones: [0.6, 0.8]
eval:
  scores: [msp, odin, energy, cos, msp+cos, odin+cos, energy+cos]
  temperature: 1000  # Our choice, as is epsilon: OpenOOD's values for ODIN.
  epsilon: 0.0014
