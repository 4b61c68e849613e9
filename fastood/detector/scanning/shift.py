"""Whether most images have moved the same way, as they do with another camera or light."""

import numpy as np
from scipy.stats import hypergeom

from fastood.runs.image_features import STATISTICS, ImageFeatures

UNFAMILIAR = "less familiar"
# MOST of the images must lie in the outer third of their class. A new kind must be the majority to do that.
OUTER, MOST = 1 / 3, 0.7
CHANCE = 5e-4  # For each of nine tests.
LEAST_CHANGE = 0.08  # Under a steady lamp, far less than this is significant.
LEAST_IN_CLASS = 8


def shifts(known: ImageFeatures, fresh: ImageFeatures) -> list[str]:
    """In words. Each image is compared with the known ones of its class, so the mix of classes may change."""
    then, now = (np.column_stack([each.statistics, each.scores[:, -1]]) for each in (known, fresh))
    change, below, above = np.empty(now.shape), np.empty(now.shape, bool), np.empty(now.shape, bool)
    compared = np.zeros(len(known), bool)
    for label in np.unique(fresh.classes[:, 0]):
        rows, own = fresh.classes[:, 0] == label, known.classes[:, 0] == label
        own |= own.sum() < LEAST_IN_CLASS
        low, middle, high = np.quantile(then[own], [OUTER, 0.5, 1 - OUTER], axis=0)
        change[rows], below[rows], above[rows] = now[rows] - middle, now[rows] < low, now[rows] > high
        compared |= own

    def is_most(outer: np.ndarray) -> bool:
        count, others = outer.sum(), compared.sum()
        chance = hypergeom.sf(count - 1, others + len(outer), count + round(OUTER * others), len(outer))
        return outer.mean() >= MOST and chance < CHANCE

    found, usual = [], np.median(change, axis=0)
    for at, (fall, rise) in enumerate(STATISTICS):
        if usual[at] < -LEAST_CHANGE and is_most(below[:, at]):
            found.append(fall)
        if usual[at] > LEAST_CHANGE and is_most(above[:, at]):
            found.append(rise)
    return found or ([UNFAMILIAR] if is_most(below[:, -1]) else [])
