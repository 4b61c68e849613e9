"""Scores that reshape the features h or the weights W, then take the energy score of the new logits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from fastood.scores.registry import register_score

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs, TrainingSet
    from fastood.scores.statistics import Statistics

# The exponent is at most 100 / (100 - percentile), which passes this only above the 99th percentile.
MAX_EXPONENT = 100.0
# From 1, so that a share such as 0.9 is refused and not taken for a percentile.
Percentile = Annotated[float, Field(ge=1, lt=100)]
PERCENTILES = [65, 70, 75, 80, 85, 90, 95]
REACT_KEYS = {"react_percentile": (Annotated[float, Field(ge=1, le=100)], 90.0)}
REACT_GRID = {"react_percentile": [85, 90, 95, 99]}


@register_score("react", settings=REACT_KEYS, needs="bank", grid=REACT_GRID)
def react(outputs: Outputs) -> Tensor:
    """ReAct: `energy` after clipping `h` at a percentile of all training activations.

    Paper: Sun et al., <https://arxiv.org/abs/2111.12797>
    """
    ceiling = outputs.training.cached(_activation_percentile, outputs.settings.react_percentile)
    return energy_of(outputs, outputs.features.clamp_max(ceiling))


def _fit_ceiling(validation: TrainingSet) -> dict[str, Tensor]:
    import torch

    features = torch.cat([outputs.features.float().cpu() for outputs, _ in validation])
    ceiling = _percentile(features, validation.settings.react_percentile)
    return {"ceiling": torch.tensor(ceiling, dtype=torch.float64)}


@register_score("react_val", settings=REACT_KEYS, grid=REACT_GRID, fit=_fit_ceiling, fit_on="validation")
def react_val(outputs: Outputs) -> Tensor:
    """`react` with a percentile of the validation images' activations, as OpenOOD has it.

    Paper: Zhang et al., <https://arxiv.org/abs/2306.09301>
    """
    return energy_of(outputs, outputs.features.clamp_max(outputs.fitted["ceiling"]))


@register_score(
    "ash",
    settings={"ash_percentile": (Percentile, 90.0), "ash_variant": (Literal["s", "b", "p"], "s")},
    grid={"ash_percentile": PERCENTILES},
)
def ash(outputs: Outputs) -> Tensor:
    """ASH: `energy` after zeroing the image's features below a percentile.

    Variant `p` leaves the rest, `s` multiplies them by `exp(sum h / their sum)`, and `b`, which OpenOOD uses,
    shares `sum h` equally among them. It assumes features after a ReLU, so expect little of it on a
    transformer.

    Paper: Djurisic et al., <https://openreview.net/pdf?id=ndYXTEL6cZz>
    """
    features, variant = outputs.features, outputs.settings.ash_variant
    kept, places = _largest(features, outputs.settings.ash_percentile)
    if variant == "s":
        kept = kept * _sharpening(features, kept)
    elif variant == "b":
        kept = (features.sum(1, keepdim=True) / kept.shape[1]).expand_as(kept)
    return energy_of(outputs, features.new_zeros(features.shape).scatter_(1, places, kept))


@register_score(
    "scale", settings={"scale_percentile": (Percentile, 85.0)}, grid={"scale_percentile": PERCENTILES}
)
def scale(outputs: Outputs) -> Tensor:
    """SCALE: `energy` after multiplying `h` by `exp(sum h / the sum of those above a percentile)`.

    As in `ash`, the exponent stops at 100, and nothing is rescaled where those features have no positive sum.

    Paper: Xu et al., <https://arxiv.org/abs/2310.00227>
    """
    largest, _ = _largest(outputs.features, outputs.settings.scale_percentile)
    return energy_of(outputs, outputs.features * _sharpening(outputs.features, largest))


@register_score(
    "dice",
    settings={"dice_percentile": (Percentile, 90.0)},
    needs="moments",
    grid={"dice_percentile": [10, 30, 50, 70, 90]},
)
def dice(outputs: Outputs) -> Tensor:
    """DICE: `energy` after zeroing each weight whose product with its entry of `m` is below a percentile.

    Paper: Sun and Li, <https://arxiv.org/abs/2111.09805>
    """
    weights = outputs.training.cached(_sparse_weights, outputs.head_weight, outputs.settings.dice_percentile)
    return outputs.head_bias.addmm(outputs.features, weights.T).logsumexp(1)


def _sparse_weights(statistics: Statistics, weights: Tensor, percentile: float) -> Tensor:
    contributions = weights * statistics.moments().mean
    return weights * (contributions > _percentile(contributions.cpu(), percentile))


def energy_of(outputs: Outputs, features: Tensor) -> Tensor:
    return outputs.head_bias.addmm(features, outputs.head_weight.T).logsumexp(1)


def _largest(features: Tensor, percentile: float) -> tuple[Tensor, Tensor]:
    width = features.shape[1]
    return features.topk(max(width - round(width * percentile / 100), 1), sorted=False)


def _sharpening(features: Tensor, largest: Tensor) -> Tensor:
    """The papers assume features after a ReLU. Where the largest have no positive sum, the factor is 1."""
    total, part = features.sum(1, keepdim=True), largest.sum(1, keepdim=True)
    return (total / part).where(part > 0, 0.0).clamp_max(MAX_EXPONENT).exp()


def _activation_percentile(statistics: Statistics, percentile: float) -> float:
    return _percentile(statistics.tensors["bank"], percentile)


def _percentile(features: Tensor, percentile: float) -> float:
    """torch.quantile refuses a bank of this size, and topk takes four times its memory."""
    import numpy as np

    values = features.numpy().ravel()
    below, fraction = divmod((len(values) - 1) * percentile / 100, 1)
    ranks = [int(below), min(int(below) + 1, len(values) - 1)]
    low, high = np.partition(values, ranks)[ranks].tolist()
    return low + fraction * (high - low)
