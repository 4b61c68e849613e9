"""AdaSCALE (Regmi): SCALE, with a percentile that falls as an image's largest features grow unsteady."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fastood.scores.registry import register_score
from fastood.scores.shaping import MAX_EXPONENT, Percentile, energy_of

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs, TrainingSet

SUMMED, WATCHED = 0.05, 0.01  # Shares of the features, the largest first.
SHIFT_WEIGHT = 10
PERCENTILES = [60, 65, 70, 75, 80, 85, 90, 95, 99]


def _unsteadiness(outputs: Outputs) -> Tensor:
    """The paper's Q'."""
    width = outputs.features.shape[1]
    largest, places = outputs.features.topk(max(int(SUMMED * width), 1))
    nudged = outputs.nudged_features.gather(1, places)
    shifts = (largest - nudged)[:, : max(int(WATCHED * width), 1)].abs()
    return nudged.relu().sum(1) + SHIFT_WEIGHT * shifts.sum(1)


def _fit_usual(validation: TrainingSet) -> dict[str, Tensor]:
    import torch

    return {"usual": torch.cat([_unsteadiness(outputs) for outputs, _ in validation]).sort().values}


def _ratio(outputs: Outputs) -> Tensor:
    """The sum of the positive features, over that of those above the image's own percentile."""
    import torch

    usual, low, high = outputs.fitted["usual"], outputs.settings.adascale_low, outputs.settings.adascale_high
    rank = torch.searchsorted(usual, _unsteadiness(outputs), right=True).to(usual) / len(usual)
    percentile, width = low + (1 - rank) * (high - low), outputs.features.shape[1]
    kept = (width - (width * percentile / 100).round().long()).clamp_min(1)
    sums = outputs.features.relu().sort(1, descending=True).values.cumsum(1)
    part = sums.gather(1, kept[:, None] - 1)
    return (sums[:, -1:] / part).where(part > 0, 1.0).clamp_max(MAX_EXPONENT)


DECLARED: dict[str, Any] = {
    "settings": {"adascale_low": (Percentile, 60.0), "adascale_high": (Percentile, 85.0)},
    "needs": "nudge",
    "grid": {"adascale_low": PERCENTILES[:-1], "adascale_high": PERCENTILES[1:]},
    "applies": lambda outputs: outputs.settings.adascale_low < outputs.settings.adascale_high,
    "fit": _fit_usual,
    "fit_on": "validation",
}


@register_score("adascale", **DECLARED)
def adascale(outputs: Outputs) -> Tensor:
    """AdaSCALE's variant A: `energy` of `h exp(r)`, with an `r` of each image's own.

    The 5% of the input's values with the smallest gradient of `max z` move by 0.5 along its sign, which gives
    the features `h'`. An image's unsteadiness is `sum relu h'` over the largest 5% of `h`, plus `10 sum |h -
    h'|` over the largest 1%. If a share `F` of the validation images is no more unsteady, its percentile is
    `high - F (high - low)`. Then `r` is `sum relu h` over the sum of those above that percentile. Rounding
    can change which values move, so this score depends on the batch more than others do.

    Paper: Regmi, <https://arxiv.org/abs/2503.08023>
    """
    return energy_of(outputs, outputs.features * _ratio(outputs).exp())


@register_score("adascale_l", **DECLARED)
def adascale_l(outputs: Outputs) -> Tensor:
    """AdaSCALE's variant L: `logsumexp(r^2 z)`, with the `r` of `adascale`."""
    return (_ratio(outputs).square() * outputs.logits).logsumexp(1)
