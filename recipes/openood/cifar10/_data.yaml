extends: ../_cifar.yaml
data:
  root: data/openood/cifar10
  train: train_cifar10.beton
  val: val_cifar10.beton
  test: test_cifar10.beton
  ood:
    cifar100: test_cifar100.beton
    tin: test_tin.beton
    mnist: test_mnist.beton
    svhn: test_svhn.beton
    texture: test_texture.beton
    places365: test_places365.beton
  ood_groups:
    nearood: [cifar100, tin]
    farood: [mnist, svhn, texture, places365]
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2470, 0.2435, 0.2616]
