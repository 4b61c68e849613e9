"""From features to the columns of a score table, a chunk at a time."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastood.scores.outputs import Outputs, TrainingSet
from fastood.scores.registry import Score, find_score, needs_perturbation, needs_statistics, parts_of
from fastood.scores.settings import EvalSettings
from fastood.scores.statistics import Statistics
from fastood.system.copying import copy_of
from fastood.system.errors import InputError
from fastood.system.generators import seeded
from fastood.system.tensor_files import below_prefix, with_prefix

MAX_ROWS = 1024
MAX_LOGITS = {"cpu": 1 << 20, "cuda": 1 << 24}  # In a chunk.

Tuned = Mapping[str, Mapping[str, Any]]  # By score: the keys in which it departs from the common settings.


@dataclass(frozen=True)
class LabelledFeatures:
    count: int
    # Activations, and labels as columns of the logits.
    stretches: Callable[[], Iterable[tuple[Mapping[str, Tensor], Tensor]]]

    @classmethod
    def of(cls, features: Tensor, labels: Tensor) -> "LabelledFeatures":
        return cls(len(labels), lambda: [({"features": features}, labels)])


class Scorer:
    """Before it scores, it needs `statistics` and `fitted` if its scores declare them."""

    def __init__(
        self, names: Iterable[str], head: nn.Linear, settings: EvalSettings, device: torch.device
    ) -> None:
        self.names, self.settings, self.device = tuple(dict.fromkeys(names)), settings, device
        self.statistics: Statistics | None = None
        self.fitted: dict[str, Tensor] = {}  # By `score.name`.
        self.tuned: dict[str, dict[str, Any]] = {}
        self._head = copy_of(head).to(device, torch.float32).requires_grad_(False).eval()
        # A head with `weight_norm` brings its weight up to date only when it is called.
        self._head(torch.zeros(1, head.in_features, device=device))
        self._weight = self._head.weight.double()
        self._bias = torch.zeros_like(self._weight[:, 0]) if head.bias is None else self._head.bias.double()
        self._rows = max(1, min(MAX_ROWS, MAX_LOGITS[device.type] // head.out_features))

    def __call__(
        self, activations: Mapping[str, Tensor], names: Iterable[str] | None = None
    ) -> dict[str, np.ndarray]:
        """The scores `names`, or all."""
        names = self.names if names is None else tuple(dict.fromkeys(names))
        count = len(activations["features"])
        table = torch.empty(len(names), count, dtype=torch.float64, device=self.device)
        for rows, outputs in self._chunks(activations):
            table[:, rows] = torch.stack(list(compute_scores(names, outputs, self.tuned).values()))
        return dict(zip(names, table.cpu().numpy(), strict=True))

    def at_once(self, activations: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
        """With no loop over chunks, so that it can be traced for any number of images."""
        return compute_scores(names, self._outputs(activations), self.tuned)

    @property
    def fits(self) -> bool:
        return any(score.fit for score in parts_of(self.names).values())

    def settings_of(self, name: str) -> EvalSettings:
        return self.settings.model_copy(update=self.tuned.get(name))

    def odin_step(self, names: Iterable[str]) -> tuple[float, float] | None:
        """The temperature and epsilon of the one step that these scores share, if any needs it."""
        takers = [self.settings_of(name) for name in parts_of(names) if needs_perturbation([name])]
        return (takers[0].temperature, takers[0].epsilon) if takers else None

    def applies(self, name: str, activations: Mapping[str, Tensor]) -> bool:
        """Whether the settings of a score make sense for this network and these statistics."""
        score, (_, outputs) = find_score(name), next(self._chunks(activations))
        return score.applies is None or bool(score.applies(_declared(name, score, outputs, self.tuned)))

    def fit(self, name: str, images: LabelledFeatures, seed: int) -> None:
        """Run a score's own `fit`."""
        score, (classes, width) = find_score(name), self._weight.shape
        assert score.fit is not None

        def chunks() -> Iterator[tuple[Outputs, Tensor]]:
            for activations, labels in images.stretches():
                for rows, outputs in self._chunks(activations):
                    outputs.fitted, outputs.perturbed = {}, None
                    yield _declared(name, score, outputs, self.tuned), labels[rows].to(self.device, copy=True)

        with _naming(name), seeded(seed, self.device):
            fitted = score.fit(TrainingSet(images.count, classes, width, self.settings_of(name), chunks))
        if not isinstance(fitted, Mapping) or not all(map(torch.is_tensor, fitted.values())):
            raise InputError(f"The fit of the score {name} must return a dictionary of tensors.")
        others = {key: each for key, each in self.fitted.items() if not key.startswith(f"{name}.")}
        self.fitted = others | with_prefix(
            name, {key: each.detach().to(self.device) for key, each in fitted.items()}
        )

    def _chunks(self, activations: Mapping[str, Tensor]) -> Iterator[tuple[slice, Outputs]]:
        for start in range(0, len(activations["features"]), self._rows):
            rows = slice(start, start + self._rows)
            # A copy is aligned as a file's tensor may not be, and the CPU's products round by alignment.
            chunk = {key: each[rows].to(self.device, copy=True) for key, each in activations.items()}
            yield rows, self._outputs(chunk)

    def _outputs(self, chunk: Mapping[str, Tensor]) -> Outputs:
        with torch.autocast(self.device.type, enabled=False):  # The caller's would round the logits.
            logits = self._head(chunk["features"]).double()
            # A run of format 1 kept these logits, and not their features.
            perturbed = chunk.get("perturbed_logits")
            if "perturbed_features" in chunk:
                perturbed = self._head(chunk["perturbed_features"])
        return Outputs(
            features=chunk["features"].double(),
            logits=logits,
            head_weight=self._weight,
            head_bias=self._bias,
            settings=self.settings,
            perturbed=None if perturbed is None else perturbed.double(),
            statistics=self.statistics,
            fitted=self.fitted,
            early=chunk["early_features"].double() if "early_features" in chunk else None,
        )


def compute_scores(names: Iterable[str], outputs: Outputs, tuned: Tuned | None = None) -> dict[str, Tensor]:
    """`J+cos` is the plain sum of the two (Ravikumar et al., eq. 7)."""
    names = list(names)
    plain = {name: _compute(name, score, outputs, tuned or {}) for name, score in parts_of(names).items()}
    parts = {name: name.split("+") for name in names}
    return {name: sum((plain[part] for part in rest), plain[first]) for name, (first, *rest) in parts.items()}


def _declared(name: str, score: Score, outputs: Outputs, tuned: Tuned) -> Outputs:
    """A score gets what it declares and no more, so it works alone as it does beside others."""
    own = copy.copy(outputs)
    if name in tuned:
        own.settings = outputs.settings.model_copy(update=tuned[name])
    own.fitted = below_prefix(name, outputs.fitted)
    own.statistics = outputs.statistics if needs_statistics([name]) else None
    own.early = outputs.early if "early" in score.needs else None
    own.perturbed = outputs.perturbed if "perturbation" in score.needs else None
    return own if score.built_in else own.copied()


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The score {name}: {error}") from None


def _compute(name: str, score: Score, outputs: Outputs, tuned: Tuned) -> Tensor:
    with _naming(name):
        values = score(_declared(name, score, outputs, tuned))
    count = outputs.features.shape[0]
    if not isinstance(values, Tensor | np.ndarray) or values.shape != (count,):
        got = list(values.shape) if isinstance(values, Tensor | np.ndarray) else type(values).__name__
        raise InputError(f"The score {name} returned {got} for {count} images. Return one number for each.")
    return torch.as_tensor(values).detach().to(outputs.features)
