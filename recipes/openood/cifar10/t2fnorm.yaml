extends: _data.yaml
output: runs/openood/cifar10/t2fnorm
method:
  name: t2fnorm
  tau: 0.1
eval:
  scores: [t2fnorm]
detector:
  score: t2fnorm
