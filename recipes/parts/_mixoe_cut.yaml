# As the paper's code has it.
method:
  name: mixoe
  mix: cut
  alpha: 2
  beta: 5
  lambda_per: batch
  passes: each
