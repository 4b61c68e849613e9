"""Where to cut a set of scores, so that a share of them passes."""

import math

import numpy as np


def gate_count(share: float, total: int) -> int:
    """How many of `total` must pass for `share` of fresh images to: one more would be among total + 1."""
    return min(share_count(share, total + 1), total)


def cut_below(scores: np.ndarray, count: int) -> float:
    """Lets the highest `count` pass. It lies in a gap, so that no rounding can flip one of these verdicts."""
    last = np.sort(scores)[-count]
    below, above = scores[scores < last], scores[scores > last]
    gap = last - below.max() if len(below) else above.min() - last if len(above) else 0.0
    return float(last - gap / 2)


def share_count(share: float, total: int) -> int:
    """The fewest of `total` that make up `share`, with no extra one for the rounding of the product."""
    return max(1, math.ceil(share * total - 1e-9))
