# OpenOOD v1.5's training (Zhang et al.). `fastood convert openood` makes the files; see docs/openood.md.
data:
  keep_copies: true
  augment: {flip: true, outliers: false}
optim:
  lr: 0.1
  nesterov: true
  weight_decay: 0.0005
  schedule: cosine
  keep: best
eval:
  scores: [msp]  # For a first look. `fastood openood` gives the whole table.
  aupr: trapezoid
runtime:
  precision: float32  # As OpenOOD trains. bfloat16 is faster on a GPU.
