"""The learning rate, as a function of the step: nothing to save, and the same for any number of ranks."""

import math

from fastood.recipe.training import OptimSettings

DECAY = 0.1


def learning_rate(optim: OptimSettings, step: int, total_steps: int) -> float:
    warmup_steps = round(optim.warmup * total_steps)
    if step < warmup_steps:
        return optim.lr * (step + 1) / warmup_steps
    if optim.schedule == "linear":
        return optim.lr * (total_steps - step) / (total_steps - warmup_steps)
    if optim.schedule == "cosine":
        return optim.lr * (1 + math.cos(math.pi * (step - warmup_steps) / (total_steps - warmup_steps))) / 2
    return optim.lr * DECAY ** sum(step >= round(share * total_steps) for share in optim.milestones)
