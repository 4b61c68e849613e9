extends: ../_cifar.yaml
data:
  root: data/openood/cifar100
  train: train_cifar100.beton
  val: val_cifar100.beton
  test: test_cifar100.beton
  ood:
    cifar10: test_cifar10.beton
    tin: test_tin.beton
    mnist: test_mnist.beton
    svhn: test_svhn.beton
    texture: test_texture.beton
    places365: test_places365.beton
  ood_groups:
    nearood: [cifar10, tin]
    farood: [mnist, svhn, texture, places365]
  mean: [0.5071, 0.4867, 0.4408]
  std: [0.2675, 0.2565, 0.2761]
