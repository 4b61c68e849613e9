"""The optimiser: its groups of parameters, its update, its part of a checkpoint, and the moving average."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fastood.models.blocks import depths
from fastood.models.classifier import Classifier
from fastood.recipe.training import OptimSettings
from fastood.system.copying import copy_of
from fastood.training.muon import Muon

# What torch calls each piece of state, and what a checkpoint does.
SAVED_AS = {"momentum_buffer": "momentum", "exp_avg": "exp_avg", "exp_avg_sq": "exp_avg_sq", "step": "step"}
MOMENTUM_BESIDE_MUON = 0.85  # SGD's, as in airbench.

Groups = list[dict[str, Any]]


class Optimizer:
    """Its parameters are named as in a checkpoint: `backbone.*`, `head.*` and `method.*`."""

    def __init__(
        self, classifier: Classifier, method_state: nn.Module, settings: OptimSettings, bfloat16: bool = False
    ) -> None:
        """With `bfloat16`, Muon's products are taken in that."""
        named = *classifier.named_parameters(), *method_state.named_parameters("method")
        self.parameters = {name: each for name, each in named if each.requires_grad}
        self.clip_norm = settings.clip_norm
        matrices = {
            name: each for name, each in self.parameters.items() if _is_for_muon(name, each, settings)
        }
        others = {name: each for name, each in self.parameters.items() if name not in matrices}
        grouped = partial(_groups, classifier.backbone, settings)
        self._parts = [_for_others(partial(grouped, others), settings)] if others else []
        if matrices:
            self._parts.append(Muon(grouped(matrices, 1), settings.momentum, settings.nesterov, bfloat16))
        self._states = {
            each: part.state
            for part in self._parts
            for group in part.param_groups
            for each in group["params"]
        }

    def update(self, rate: float | Tensor) -> None:
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters.values(), self.clip_norm)
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = rate * group["lr_scale"]
                group["capturable"] = isinstance(rate, Tensor) and torch.cuda.is_current_stream_capturing()
            part.step()
            part.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{SAVED_AS[kind]}.{name}": value
            for name, parameter in self.parameters.items()
            for kind, value in self._states[parameter].get(parameter, {}).items()
            if value is not None
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, parameter in self.parameters.items():
            for kind, prefix in SAVED_AS.items():
                if (saved := tensors.get(f"{prefix}.{name}")) is not None:
                    # The fused optimisers walk raw memory, so the layouts must match.
                    place = torch.empty_like(saved if kind == "step" else parameter, device=parameter.device)
                    self._states[parameter][parameter][kind] = place.copy_(saved)


class ModelEma:
    """The weights after each step so far, the one of n steps ago weighing decay^n.

    The starting weights have no share, so a short run is not dragged back to them. BatchNorm's running
    statistics are averaged too.
    """

    def __init__(self, classifier: Classifier, decay: float) -> None:
        self.classifier, self.decay = copy_of(classifier).eval().requires_grad_(False), decay
        self._followed = classifier

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        # Listed afresh, since a module may replace a buffer where it could write into it.
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.classifier, self._followed))
        pairs = list(zip(ours, theirs, strict=True))
        if counts := [pair for pair in pairs if not pair[0].is_floating_point()]:
            torch._foreach_copy_([own for own, _ in counts], [other for _, other in counts])
        averaged, latest = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)
        torch._foreach_lerp_(averaged, latest, (1 - self.decay) / (1 - self.decay**steps_done))


def _is_for_muon(name: str, parameter: Tensor, settings: OptimSettings) -> bool:
    """A backbone's filters and weight matrices. Muon keeps lengths, so zeros and gains could not grow."""
    is_matrix = name.startswith("backbone.") and parameter.ndim > 1 and 1 < len(parameter) < parameter.numel()
    return settings.name == "muon" and is_matrix and bool(parameter.any())


def _for_others(groups_at: Callable[[float], Groups], settings: OptimSettings) -> torch.optim.Optimizer:
    """`groups_at` takes the parameters' rate, as a multiple of optim.lr."""
    if settings.sgd_lr:
        groups = groups_at(settings.sgd_lr / settings.lr)
        for group in groups:  # The rates lie thousands of times apart, and one decay must suit both.
            group["weight_decay"] /= group["lr_scale"] * settings.lr or 1
        return _sgd(groups, MOMENTUM_BESIDE_MUON, nesterov=True)
    if settings.name == "sgd":
        return _sgd(groups_at(1), settings.momentum, settings.nesterov)
    groups = groups_at(settings.adamw_lr / settings.lr if settings.name == "muon" else 1)
    return torch.optim.AdamW(groups, settings.lr, (settings.momentum, settings.beta2), fused=True)


def _sgd(groups: Groups, momentum: float, nesterov: bool) -> torch.optim.Optimizer:
    sgd = torch.optim.SGD(groups, momentum=momentum, nesterov=nesterov, fused=True)
    # The fused update fails on a parameter whose first gradient comes later than the others'.
    for group in groups if momentum else ():
        for parameter in group["params"]:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def _groups(
    backbone: nn.Module, settings: OptimSettings, parameters: dict[str, nn.Parameter], lr_scale: float
) -> Groups:
    depth = depths(backbone) if settings.layer_decay else {}
    # timm's networks name their class token and position embedding.
    exempt: Iterable[str] = getattr(backbone, "no_weight_decay", tuple)()
    members = defaultdict(list)
    for name, parameter in parameters.items():
        scale, is_plain = lr_scale, parameter.ndim > 1 and not name.endswith(".bias")
        if name.startswith("backbone."):
            own_name = name.removeprefix("backbone.")
            scale *= settings.backbone_lr_scale * (settings.layer_decay or 1) ** depth.get(own_name, 0)
            is_plain = is_plain and not any(fnmatchcase(own_name, pattern) for pattern in exempt)
        elif settings.head_lr and name.startswith("head."):
            scale = settings.head_lr / settings.lr
        decays = settings.decay_norms_and_biases or is_plain
        members[scale, settings.weight_decay if decays else 0.0].append(parameter)
    return [
        {"params": own, "lr_scale": scale, "weight_decay": decay} for (scale, decay), own in members.items()
    ]
