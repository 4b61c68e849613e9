"""Slow, obvious formulas for the metrics."""

import numpy as np


def slow_fpr95(positive, negative):
    """The share of negatives at or above the highest threshold that takes 95% of the positives."""
    return np.mean(negative >= max(cut for cut in positive if np.mean(positive >= cut) >= 0.95))
