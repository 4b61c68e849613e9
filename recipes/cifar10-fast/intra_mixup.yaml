extends: [_training.yaml, ../parts/_intra_mixup.yaml]
output: runs/cifar10-fast/intra_mixup
