# The paper's weights make the loss 6 or 11 times as large, and at its rate this network then diverges.
# A fifth of the rate was chosen on other hold-outs.
optim:
  lr: 0.001
