# TernaryMixOE's experiment at a size that a CPU can train. The paper has no such data set: the hold-outs,
# the outliers and the OOD sets are our choice. docs/datasets.md has the command that makes each file.
extends: ../parts/_ternary_mixoe_paper.yaml
data:
  train: groceries/train.beton
  test: groceries/test.beton
  val_fraction: 0.1
  holdout:
    department: [Vegetables]  # L1: 22 classes.
    kind: [Lime, Pear, Plum, Sour-Milk, Soyghurt]  # L2: 8 classes.
    class:  # L3: 6 classes, each with known ones of its kind.
      - Pink-Lady
      - Galia-Melon
      - God-Morgon-Orange-Juice
      - Tropicana-Apple-Juice
      - Arla-Medium-Fat-Milk
      - Yoggi-Vanilla-Yoghurt
  ood:
    dogs: null
    places365: null
    cars: null
    textures: dtd-128/all.beton
    ships: ship-photos-128/all.beton
  resize: 110  # The crop takes seven eighths of it, as in the paper.
  augment:
    crop: 96
model:
  name: resnet18.tv_in1k
optim:
  epochs: 8  # The validation accuracy of the baseline has then stopped rising.
  schedule: cosine
runtime:
  precision: fastest
