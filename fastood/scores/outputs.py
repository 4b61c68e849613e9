"""What a score is given."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from fastood.system.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.settings import EvalSettings
    from fastood.scores.statistics import Statistics

Shared = TypeVar("Shared")


@dataclass
class Outputs:
    """Of some images, in float64: at a temperature of 1000, float32 would round different scores to one."""

    features: Tensor  # [N, D]
    logits: Tensor  # [N, K]
    head_weight: Tensor  # [K, D]
    head_bias: Tensor  # [K]
    settings: EvalSettings
    perturbed: Tensor | None = None
    statistics: Statistics | None = None
    fitted: Mapping[str, Tensor] = field(default_factory=dict)  # What the score's own `fit` returned.
    _shared: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def perturbed_logits(self) -> Tensor:
        """[N, K], of the input after ODIN's step."""
        if self.perturbed is None:
            raise InputError('It reads outputs.perturbed_logits. Register it with needs="perturbation".')
        return self.perturbed

    @property
    def training(self) -> Statistics:
        """Of the known training images."""
        if self.statistics is None:
            raise InputError('It reads outputs.training. Register it with needs="moments" or needs="bank".')
        return self.statistics

    def shared(self, step: Callable[..., Shared], *arguments: Hashable) -> Shared:
        """`step(self, *arguments)`, computed once for all the scores of this batch."""
        if (key := (step, *arguments)) not in self._shared:
            self._shared[key] = step(self, *arguments)
        return self._shared[key]


@dataclass(frozen=True)
class TrainingSet:
    """Every known training image, for a score's `fit`. It can be gone through any number of times."""

    classes: int
    width: int
    settings: EvalSettings
    _chunks: Callable[[], Iterator[tuple[Outputs, Tensor]]]

    def __iter__(self) -> Iterator[tuple[Outputs, Tensor]]:
        """Some images' outputs, and their labels as columns of the logits."""
        return self._chunks()
