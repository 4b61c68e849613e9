"""Sums of scores that fail on different images, each standardised on the validation images."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastood.scores.logits import energy
from fastood.scores.neighbours import TINY, knn
from fastood.scores.registry import SCORES, register_score

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs, TrainingSet


def _terms(outputs: Outputs) -> Tensor:
    import torch

    return torch.stack([energy(outputs), knn(outputs)], 1)


def _fit_scales(validation: TrainingSet) -> dict[str, Tensor]:
    import torch

    terms = torch.cat([_terms(outputs) for outputs, _ in validation])
    deviations = terms.std(0, correction=0)
    return {"means": terms.mean(0), "deviations": deviations.where(deviations > TINY, 1.0)}


@register_score(
    "energy_knn",
    settings=SCORES["knn"].settings,
    needs="bank",
    fit=_fit_scales,
    fit_on="validation",
)
def energy_knn(outputs: Outputs) -> Tensor:
    """`energy + knn`, each standardised on the validation images.

    `energy` notices an image between the classes, and `knn` one that is far from them all.
    """
    return ((_terms(outputs) - outputs.fitted["means"]) / outputs.fitted["deviations"]).sum(1)
