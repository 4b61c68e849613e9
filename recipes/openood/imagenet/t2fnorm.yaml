extends: _fine_tuning.yaml
output: runs/openood/imagenet/t2fnorm
method:
  name: t2fnorm
  tau: 0.1
eval:
  scores: [t2fnorm]
  t2fnorm_tau: 1  # On this benchmark alone, OpenOOD's score leaves tau out.
detector:
  score: t2fnorm
