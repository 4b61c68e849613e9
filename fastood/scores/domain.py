"""The default score of the domain gate."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastood.scores.neighbours import TINY, kth_distance, unit_length
from fastood.scores.registry import DOMAIN_KNN, register_score

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs, TrainingSet

NEIGHBOUR = 5
RIDGE = 1e-3  # As a share of the mean variance. Few images get more, since they leave directions out.
LEAST_SPREAD = 0.1  # As a share of the far distance, for images that are all equally far from each other.


def _fit_domain(sample: TrainingSet) -> dict[str, Tensor]:
    import torch

    chunks = [outputs for outputs, _ in sample]
    features = unit_length(torch.cat([each.features for each in chunks])).float()
    statistics = torch.cat([each.image_statistics for each in chunks])
    offsets = statistics - statistics.mean(0)
    variances, axes = torch.linalg.eigh((offsets.T @ offsets / len(offsets)).nan_to_num(0, 0, 0))
    ridge = (RIDGE + 1 / len(offsets)) * variances.mean() + TINY
    whitening = axes / (variances.clamp_min(0) + ridge).sqrt()
    banks = {"features": features, "statistics": statistics @ whitening}
    scales = {f"{name}_scale": _scale(bank.double()) for name, bank in banks.items()}
    return banks | scales | {"whitening": whitening}


@register_score(DOMAIN_KNN, needs="image", fit=_fit_domain, fit_on="sample")
def domain_knn(outputs: Outputs) -> Tensor:
    """The default of the domain gate. It falls with two distances to the fifth nearest of 2,048 known images.

    One distance is by `h / |h|`. A network learns to ignore what its classes have in common, so the other is
    by whitened statistics of the input: each channel's mean and log deviation, the log of the mean step in
    brightness between neighbouring pixels at three scales, and at quarter size the same of two colour
    differences. Each distance is taken less the median of the sample's own, and over the gap from there to
    their 95th percentile. For their sum `t`, the score is `2 / (2 + t + sqrt(t^2 + 1))`.
    """
    fitted = outputs.fitted
    points = {
        "features": unit_length(outputs.features),
        "statistics": outputs.image_statistics @ fitted["whitening"],
    }
    parts = []
    for name, own in points.items():
        usual, spread = fitted[f"{name}_scale"]
        parts.append((kth_distance(own, fitted[name].double(), NEIGHBOUR) - usual) / spread)
    total = parts[0] + parts[1]
    # Bounded, or far outliers would drag the domain threshold, which lies midway to them, past nearer ones.
    return 1 / (1 + (total + (total.square() + 1).sqrt()) / 2)


def _scale(bank: Tensor) -> Tensor:
    """The median distance of the bank's own images, and how far above that the 95th percentile lies."""
    import torch

    distances = kth_distance(bank, bank, NEIGHBOUR + 1)  # The nearest is the image itself.
    usual, far = distances.quantile(0.5), distances.quantile(0.95)
    return torch.stack([usual, torch.maximum(far - usual, LEAST_SPREAD * far) + 1e-6])
