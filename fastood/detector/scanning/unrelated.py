"""Whether some images are other things altogether, and whether more were stopped than chance explains."""

import math

import numpy as np
from scipy.stats import binom

from fastood.runs.image_features import ImageFeatures, Standardiser

CHANCE = 1e-3
COMPARED = 512
# A medley has so many times the known images' spread. It needs more if its usual cosine passes ALIKE.
VARIED, VARIED_THOUGH_ALIKE, ALIKE = 1.4, 3.0, 0.7


def are_unrelated(known: ImageFeatures, fresh: ImageFeatures, is_true_ood: np.ndarray) -> bool:
    """The domain gate also stops a strange new kind, or a dark day. But those images resemble each other."""
    if is_true_ood.mean() <= 0.5:
        return False
    features = fresh.features[is_true_ood]
    if len(features) == 1:
        return True
    # These are medians, since a few strays among one far kind would make it seem varied.
    standardise = Standardiser(known.features)
    points = standardise(features[:: math.ceil(len(features) / COMPARED)])
    likeness = np.median((points @ points.T)[np.triu_indices(len(points), 1)])
    variance = standardise.spread(features) / max(standardise.spread(known.features), 1e-12)
    return bool(variance > (VARIED if likeness < ALIKE else VARIED_THOUGH_ALIKE))


def is_too_many(is_stopped: np.ndarray, usual: float) -> bool:
    """`usual` is the highest share of known images that may be stopped so."""
    count, total = int(is_stopped.sum()), len(is_stopped)
    return count > max(usual, 0.5) * total or binom.sf(count - 1, total, usual) < CHANCE
