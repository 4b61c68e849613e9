extends: [_training.yaml, ../parts/_inter_mixup.yaml]
output: runs/cifar10-fast/inter_mixup
