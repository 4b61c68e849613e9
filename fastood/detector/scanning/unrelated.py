"""Whether some images are other things altogether, and whether more were stopped than chance explains."""

import numpy as np
from scipy.stats import binom

from fastood.runs.image_features import ImageFeatures, Standardiser

CHANCE = 1e-3
# A medley has so many times the known images' variance. It needs more if its mean cosine passes ALIKE.
VARIED, VARIED_THOUGH_ALIKE, ALIKE = 1.4, 3.0, 0.7


def are_unrelated(known: ImageFeatures, fresh: ImageFeatures, is_true_ood: np.ndarray) -> bool:
    """The domain gate also stops a strange new kind, or a dark day. But those images resemble each other."""
    if is_true_ood.mean() <= 0.5:
        return False
    fresh = fresh[is_true_ood]  # A few known images among one far kind would make it seem varied.
    if len(fresh) == 1:
        return True
    standardise = Standardiser(known.features)
    # The mean cosine of all pairs, as seen from the middle of the known images.
    likeness = (np.square(standardise(fresh.features).sum(0)).sum() - len(fresh)) / (
        len(fresh) * (len(fresh) - 1)
    )
    variance = standardise.spread(fresh.features) / standardise.spread(known.features)
    return bool(variance > (VARIED if likeness < ALIKE else VARIED_THOUGH_ALIKE))


def is_too_many(is_stopped: np.ndarray, usual: float) -> bool:
    """`usual` is the highest share of known images that may be stopped so."""
    count, total = int(is_stopped.sum()), len(is_stopped)
    return count > max(usual, 0.5) * total or binom.sf(count - 1, total, usual) < CHANCE
