"""The optimiser: its groups of parameters, its update, and its part of a checkpoint."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from fastood.recipe.training import OptimSettings

# What torch calls each piece of state, and what a checkpoint does.
SAVED_AS = {"momentum_buffer": "momentum", "exp_avg": "exp_avg", "exp_avg_sq": "exp_avg_sq", "step": "step"}


class Optimizer:
    """`parameters` are named as in a checkpoint: `backbone.*`, `head.*` and `method.*`."""

    def __init__(self, parameters: dict[str, nn.Parameter], settings: OptimSettings) -> None:
        self.parameters = {name: each for name, each in parameters.items() if each.requires_grad}
        self.clip_norm = settings.clip_norm
        members = defaultdict(list)
        for name, parameter in self.parameters.items():
            scale = settings.backbone_lr_scale if name.startswith("backbone.") else 1.0
            decays = settings.decay_norms_and_biases or (parameter.ndim > 1 and not name.endswith(".bias"))
            members[scale, settings.weight_decay * decays].append(parameter)
        groups = [
            {"params": own, "lr_scale": scale, "weight_decay": decay}
            for (scale, decay), own in members.items()
        ]
        self._torch: torch.optim.Optimizer
        if settings.name == "adamw":
            self._torch = torch.optim.AdamW(
                groups, settings.lr, (settings.momentum, settings.beta2), fused=True
            )
        else:
            self._torch = torch.optim.SGD(
                groups, settings.lr, settings.momentum, nesterov=settings.nesterov, fused=True
            )
            # The fused update fails on a parameter whose first gradient comes later than the others'.
            for parameter in self.parameters.values() if settings.momentum else ():
                self._torch.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def update(self, rate: float) -> None:
        for group in self._torch.param_groups:
            group["lr"] = rate * group["lr_scale"]
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters.values(), self.clip_norm)
        self._torch.step()
        self._torch.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{SAVED_AS[kind]}.{name}": value
            for name, parameter in self.parameters.items()
            for kind, value in self._torch.state.get(parameter, {}).items()
            if value is not None
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, parameter in self.parameters.items():
            for kind, prefix in SAVED_AS.items():
                if (saved := tensors.get(f"{prefix}.{name}")) is not None:
                    # The fused optimisers walk raw memory, so the layouts must match.
                    place = (
                        saved.to(parameter.device, copy=True)
                        if kind == "step"
                        else torch.empty_like(parameter)
                    )
                    self._torch.state[parameter][kind] = place.copy_(saved)
