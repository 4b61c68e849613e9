"""The learning rate, as a function of the step: nothing to save, and the same for any number of ranks."""

import math

from fastood.recipe.training import OptimSettings

DECAY = 0.1


def learning_rate(optim: OptimSettings, step: int, total_steps: int) -> float:
    warmup_steps = round(optim.warmup * total_steps)
    if step < warmup_steps:
        return optim.lr * (step + 1) / warmup_steps
    fall, falling_steps = optim.lr - optim.final_lr, total_steps - warmup_steps
    if optim.schedule == "linear":
        return optim.final_lr + fall * (total_steps - step) / falling_steps
    if optim.schedule == "cosine":
        return optim.final_lr + fall * (1 + math.cos(math.pi * (step - warmup_steps) / falling_steps)) / 2
    falls = sum(step >= round(share * total_steps) for share in optim.milestones)
    return max(optim.lr * DECAY**falls, optim.final_lr)
