# As the paper's code has it.
method:
  name: mixoe
  mix: linear
  alpha: 1
  beta: 5
  lambda_per: batch
  passes: each
