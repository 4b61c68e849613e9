# As the paper's code has it.
method:
  name: ternary_mixoe
  mix: cut
  alpha: 2
  beta: 5
  gamma: 5
  lambda_per: batch
  passes: each
