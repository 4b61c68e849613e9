"""What a training method is: it names its views, and turns the network's outputs into loss terms.

K is the number of known classes, U the uniform distribution over them, and CE the cross-entropy
against a soft target. The loss is the sum of the terms.

Recipes import the methods to check their keys, so no module here imports torch as it loads.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import PositiveFloat

from fastood.data.views import LambdaPer, Mix, Mixing, Partner, Partners, Passes, View, view_names
from fastood.system.errors import InputError
from fastood.system.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor, nn

CLEAN = View("clean")


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return -(targets * logits.log_softmax(1)).sum(1).mean()


@dataclass(frozen=True, eq=False)
class Forward:
    """What the network made of a batch. The dictionaries go by the views' names, and floats are float32.

    Attributes:
        logits: [rows, classes].
        features: [rows, D], as the backbone gives them, before any `feature_length`.
        targets: [rows, classes], after `optim.label_smoothing`.
        images: The normalised input. With `model.freeze` it needs an augmentation, or only features are kept.
        indices: Each row's image in its beton, which is the outliers' for a view of outliers. A mix has its
            anchor's.
        counts: The number of images in that beton, for a buffer with an entry for each.
        head: The `nn.Linear`.
        state: Has an attribute for each entry of `Method.state`.
        network: The module from images to logits, which also has `features(images)`. It runs in float32.
            After `.eval()`, it is back in training mode for the next batch.
    """

    logits: dict[str, Tensor]
    features: dict[str, Tensor]
    targets: dict[str, Tensor]
    head: nn.Linear
    state: Any
    network: nn.Module
    indices: dict[str, Tensor]
    counts: dict[str, int]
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
    """A way to train. Subclass it, give `name` a default, and pass it to `register_method`.

    Each field is a recipe key under `method`. A method is frozen, so whatever changes in training belongs in
    `state`. For a warm-up, count the batches in a buffer. The global generators of torch, NumPy and Python
    are seeded for each batch.

    Example:
        >>> @fastood.register_method
        ... class Exposure(fastood.Method):
        ...     name: str = "exposure"
        ...     def views(self):
        ...         return {fastood.View("clean"): 1.0, fastood.View("outlier", outliers=2): 0.5}
    """

    name: str

    def views(self) -> dict[View, float]:
        """Name the versions of a step's images that the loss needs.

        Returns:
            Each `View` in order, with its weight in the default loss. The default is the clean images alone.
        """
        return {CLEAN: 1.0}

    def state(self, classes: int, width: int) -> dict[str, Any]:
        """Make what the method owns. It is checkpointed, and ends in the run's method.safetensors.

        With several processes, gradients are averaged and buffers follow rank 0's, so they must have one
        shape on all. `model.init` does not load it.

        Args:
            classes: The number of known classes.
            width: The number of features.

        Returns:
            Parameters and modules by name, which are optimised with the network, and plain tensors, which are
            buffers to update in place.
        """
        return {}

    def loss(self, forward: Forward) -> dict[str, Tensor]:
        """Compute a batch's loss. A term or a parameter may be left out of some steps.

        Args:
            forward: What the network made of this process's rows.

        Returns:
            The terms by name, each a tensor of one value. They are summed, and each is logged. The default is
            `terms`.
        """
        return self.terms(forward.logits, forward.targets)

    def terms(self, logits: dict[str, Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        """Compute a loss that needs only the logits.

        Args:
            logits: A tensor [rows, classes] for each view, by its name.
            targets: The soft targets, in the same form.

        Returns:
            The terms by name. The default is each view's weighted cross-entropy.
        """
        views = self.views()
        return {
            name: weight * cross_entropy(logits[name], targets[name])
            for name, weight in zip(view_names(views), views.values(), strict=True)
        }

    def feature_length(self) -> float | None:
        """Have the features scaled before the head, to train and to classify. Scores get them unscaled.

        Returns:
            Their length, or None to leave them as they are.
        """
        return None


class MixingMethod(Method):
    """A `Method` that mixes images. It has the keys `mix`, `alpha`, `lambda_per` and `passes`.

    Example:
        >>> class CleanAndMixed(fastood.MixingMethod):
        ...     name: str = "clean_and_mixed"
        ...     def views(self):
        ...         return {fastood.View("clean"): 1.0, self.mixed("same_class"): 1.0}
    """

    mix: Mix = "linear"
    """`linear` blends two images' pixels, `cut` pastes a box of the partner as CutMix does, and `either`
    takes one of the two by even chance whenever lambda is drawn."""
    alpha: PositiveFloat = 1.0
    """Lambda, the anchor's share, is drawn from Beta(alpha, alpha)."""
    lambda_per: LambdaPer = "batch"
    """One lambda and box for each view of a `batch`, or for each `sample`."""
    passes: Passes = "each"
    """With `one`, all views go through the network together and share BatchNorm's statistics. With `each`, a
    mixed view goes by itself."""

    def mixed(self, partner: Partner, partners: Partners = "independent", *, joined: bool = False) -> View:
        """Make a view in which each image is mixed with a partner.

        Args:
            partner: "same_class", "any_class" or "outlier".
            partners: "independent", or "batch" to take known partners from the same step.
            joined: Whether it shares BatchNorm's statistics with the view before it.

        Returns:
            A view that is named `in_out` with outliers, and otherwise `in_in`.
        """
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
