"""What a score is given."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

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
    early: Tensor | None = None
    _shared: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def perturbed_logits(self) -> Tensor:
        """[N, K], of the input after ODIN's step."""
        if self.perturbed is None:
            raise InputError(
                'It reads outputs.perturbed_logits, which takes needs="perturbation". No fit gets them.'
            )
        return self.perturbed

    @property
    def early_features(self) -> Tensor:
        """[N, E], pooled from the network's first layers."""
        if self.early is None:
            raise InputError('It reads outputs.early_features. Register it with needs="early".')
        return self.early

    @property
    def training(self) -> Statistics:
        """Of the known training images."""
        if self.statistics is None:
            raise InputError('It reads outputs.training. Register it with needs="moments" or needs="bank".')
        return self.statistics

    def copied(self) -> Outputs:
        """For a user's code, which may write into what it is given."""
        return replace(
            self,
            features=self.features.clone(),
            logits=self.logits.clone(),
            head_weight=self.head_weight.clone(),
            head_bias=self.head_bias.clone(),
            perturbed=None if self.perturbed is None else self.perturbed.clone(),
            early=None if self.early is None else self.early.clone(),
            statistics=self.statistics and cast("Statistics", CopiedStatistics(self.statistics)),
            fitted={name: each.clone() for name, each in self.fitted.items()},
        )

    def shared(self, step: Callable[..., Shared], *arguments: Hashable) -> Shared:
        """`step(self, *arguments)`, computed once for all the scores of this batch."""
        if (key := (step, *arguments)) not in self._shared:
            self._shared[key] = step(self, *arguments)
        return self._shared[key]


class CopiedStatistics:
    """The public ones, each copied when it is first read."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics

    @cached_property
    def counts(self) -> Tensor:
        return self._statistics.counts.clone()

    @cached_property
    def means(self) -> Tensor:
        return self._statistics.means.clone()

    @cached_property
    def covariance(self) -> Tensor:
        return self._statistics.covariance.clone()

    @cached_property
    def bank(self) -> Tensor:
        return self._statistics.bank.double()


@dataclass(frozen=True)
class TrainingSet:
    """Every image that a score's `fit` is given. It can be gone through any number of times."""

    count: int
    classes: int
    width: int
    settings: EvalSettings
    _chunks: Callable[[], Iterator[tuple[Outputs, Tensor]]]

    def __iter__(self) -> Iterator[tuple[Outputs, Tensor]]:
        """Some images' outputs, and their labels as columns of the logits."""
        return self._chunks()
