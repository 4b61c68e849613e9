"""What a score is given. A built-in score and a user's get the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from fastood.system.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fastood.scores.settings import EvalSettings
    from fastood.scores.statistics import Statistics

T = TypeVar("T")


@dataclass
class Outputs:
    """What a score is given of N images, for K classes and D features. It may write into these tensors.

    They are float64, since at a temperature of 1000, float32 would round different scores to one.

    Attributes:
        features: [N, D].
        logits: [N, K].
        head_weight: [K, D].
        head_bias: [K], which is zero for a head without one.
        settings: The recipe's `eval` keys.
        fitted: What the score's own `fit` returned.
        training: With the need "moments", it has the class `means` [K, D], the `covariance` about them [D, D]
            and the `counts` of each class. With "bank", `bank` has the features of up to 50,000 training
            images.
        state: With "state", what the run's method has trained, in evaluation mode. It is shared, so leave it
            as it is.
        early_features: With "early", the mean and deviation of each channel that the first layer gives.
        image_statistics: With "image", the input's colours and texture, as `domain_knn` reads them.
        perturbed_logits: With "perturbation", the logits after ODIN's step on the input.
        nudged_features: With "nudge", the features after AdaSCALE's step. Training images have none.
    """

    features: Tensor
    logits: Tensor
    head_weight: Tensor
    head_bias: Tensor
    settings: EvalSettings
    perturbed: Tensor | None = None
    statistics: Statistics | None = None
    fitted: Mapping[str, Tensor] = field(default_factory=dict)
    early: Tensor | None = None
    kernel: tuple[Tensor, Tensor] | None = None
    nudged: Tensor | None = None
    image: Tensor | None = None
    method_state: nn.Module | None = None
    _original: Outputs | None = field(default=None, init=False, repr=False, compare=False)
    _shared: dict[Hashable, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def perturbed_logits(self) -> Tensor:
        """[N, K], of the input after ODIN's step."""
        return _given(
            self.perturbed,
            'It reads outputs.perturbed_logits, which takes needs="perturbation". No fit gets them.',
        )

    @property
    def nudged_features(self) -> Tensor:
        """[N, D], of the input after AdaSCALE's step."""
        return _given(
            self.nudged,
            'It reads outputs.nudged_features, which takes needs="nudge". Training images have none.',
        )

    @property
    def early_features(self) -> Tensor:
        """[N, E], pooled from the network's first layers."""
        return _given(self.early, 'It reads outputs.early_features. Register it with needs="early".')

    @property
    def image_statistics(self) -> Tensor:
        """[N, S], of the input's colours and texture."""
        return _given(self.image, 'It reads outputs.image_statistics. Register it with needs="image".')

    @property
    def state(self) -> nn.Module:
        """What the run's method has trained beside the network, with an attribute for each entry."""
        return _given(self.method_state, 'It reads outputs.state. Register it with needs="state".')

    @property
    def kernel_answer(self) -> tuple[Tensor, Tensor]:
        """The kernel head's outputs [N, K] and their deviation [N]."""
        return _given(self.kernel, 'It calls a score of the kernel head. Register it with needs="kernel".')

    @cached_property
    def training(self) -> TrainingStatistics:
        if self.statistics is None:
            raise InputError('It reads outputs.training. Register it with needs="moments" or needs="bank".')
        return TrainingStatistics(self.statistics)

    def copied(self, **changes: Any) -> Outputs:
        """For one score, which may write into what it is given."""
        import torch

        own = replace(self, **changes)
        for name, value in list(vars(own).items()):
            if torch.is_tensor(value):
                setattr(own, name, value.clone())
        own.fitted = {name: each.clone() for name, each in own.fitted.items()}
        own._original = self
        return own

    def shared(self, step: Callable[..., Tensor], *arguments: Hashable) -> Tensor:
        """`step(self, *arguments)`, once for all scores of a batch. It reads `features` and `training`."""
        import torch

        original = self._original
        traced = torch.compiler.is_exporting()  # Then there are no values to compare.
        if original is None or not (traced or torch.equal(self.features, original.features)):
            return step(self, *arguments)
        if (key := (step, self.statistics, *arguments)) not in original._shared:
            original._shared[key] = step(self, *arguments)
        return original._shared[key].clone()


def _given(part: T | None, refusal: str) -> T:
    """A part of `Outputs` that only a score with the need for it gets."""
    if part is None:
        raise InputError(refusal)
    return part


class TrainingStatistics:
    """`outputs.training`. Its four tensors are copied when first read; what the rest gives is shared."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self.bank_blocks = statistics.bank_blocks
        self.moments = statistics.moments
        self.cached = statistics.cached

    @cached_property
    def counts(self) -> Tensor:
        return self._statistics.on_device("counts").clone()

    @cached_property
    def means(self) -> Tensor:
        return self._statistics.on_device("means").clone()

    @cached_property
    def covariance(self) -> Tensor:
        return self._statistics.on_device("covariance").clone()

    @cached_property
    def bank(self) -> Tensor:
        return self._statistics.on_device("bank").double()

    @property
    def pieces(self) -> list[Tensor]:
        return self._statistics.pieces


@dataclass(frozen=True)
class TrainingSet:
    """The images that a score's `fit` is given, without augmentation.

    Iterating gives chunks of `(outputs, labels)`, any number of times.

    Attributes:
        count: The number of images.
        classes: The number of classes.
        width: The number of features.
        settings: The recipe's `eval` keys.
    """

    count: int
    classes: int
    width: int
    settings: EvalSettings
    _chunks: Callable[[], Iterator[tuple[Outputs, Tensor]]]

    def __iter__(self) -> Iterator[tuple[Outputs, Tensor]]:
        """Some images' outputs, and their labels as columns of the logits."""
        return self._chunks()
