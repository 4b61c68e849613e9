"""What a training method is: it names its views, and turns the network's outputs into loss terms.

K is the number of known classes, U the uniform distribution over them, and CE the cross-entropy
against a soft target. The loss is the sum of the terms.

Recipes import the methods to check their keys, so no module here imports torch as it loads.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import PositiveFloat

from fastood.data.views import LambdaPer, Mix, Mixing, Partner, Partners, Passes, View, view_names
from fastood.system.errors import InputError
from fastood.system.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor, nn

CLEAN = View("clean")

# The starting model's logits of a sample of the known training images, or of the outliers.
StartingLogits = Callable[[Literal["known", "outliers"]], "Tensor"]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return -(targets * logits.log_softmax(1)).sum(1).mean()


@dataclass(frozen=True, eq=False)
class Forward:
    """What the network made of a batch. The dictionaries go by the views' names. Floats are float32."""

    logits: dict[str, Tensor]  # [rows, K]
    features: dict[str, Tensor]  # [rows, D]
    targets: dict[str, Tensor]  # [rows, K], soft.
    head: nn.Linear
    state: Any  # Has an attribute for each entry of `Method.state`.
    network: nn.Module  # From normalised images to logits. It also has `features(images)`.
    indices: dict[str, Tensor]  # int64 [rows]: each row's image in its beton. Of a mix, the anchor.
    counts: dict[str, int]  # The images in the beton that a view's indices point into.
    _images: dict[str, Tensor] | None

    @property
    def images(self) -> dict[str, Tensor]:
        """[rows, 3, H, W], as the network was given them."""
        if self._images is None:
            raise InputError(
                "The loss reads forward.images, but with model.freeze and no augmentation only the features "
                "are kept. Set an augmentation, such as data.augment.flip=true."
            )
        return self._images


class Method(Settings):
    """Subclass it, give `name` a default, and pass it to `register_method`. Each field is a recipe key."""

    name: str

    def views(self) -> dict[View, float]:
        """The views of a batch, in order, each with its weight in the loss."""
        return {CLEAN: 1.0}

    def state(self, classes: int, width: int) -> dict[str, Any]:
        """What the method owns, by name: parameters and modules are trained, other tensors are buffers."""
        return {}

    def loss(self, forward: Forward) -> dict[str, Tensor]:
        """The terms of the loss by name, each a tensor of one value."""
        return self.terms(forward.logits, forward.targets)

    def terms(self, logits: dict[str, Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        """The same, for a loss that needs only the logits. By default each view's weighted CE."""
        views = self.views()
        return {
            name: weight * cross_entropy(logits[name], targets[name])
            for name, weight in zip(view_names(views), views.values(), strict=True)
        }

    def feature_length(self) -> float | None:
        """If given, the features are scaled to this length before the head, to train and to classify."""
        return None

    def measured_keys(self) -> list[str]:
        """The keys that `measure` is to set from a trained model."""
        return []

    def measure(self, logits_of: StartingLogits) -> Self:
        return self


class MixingMethod(Method):
    mix: Mix = "linear"
    alpha: PositiveFloat = 1.0
    lambda_per: LambdaPer = "batch"
    passes: Passes = "each"

    def mixed(self, partner: Partner, partners: Partners = "independent", *, joined: bool = False) -> View:
        name = "in_out" if partner == "outlier" else "in_in"
        return View(name, Mixing(partner, self.mix, self.alpha, self.lambda_per, partners), joined=joined)


def network_passes(method: Method) -> list[list[View]]:
    """The views of each pass through the network. Those of one pass share BatchNorm's statistics."""
    views = list(method.views())
    if isinstance(method, MixingMethod) and method.passes == "one":
        return [views]
    passes: list[list[View]] = []
    for view in views:
        if passes and view.joins_previous:
            passes[-1].append(view)
        else:
            passes.append([view])
    return passes
