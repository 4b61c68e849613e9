# OpenOOD trains no baseline here. Give this recipe and torchvision's IMAGENET1K_V1 weights to `fastood import`.
extends: _data.yaml
output: runs/openood/imagenet/baseline
