"""The scores that thresholds are fitted on. A run keeps them, to be calibrated without its data."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaincinv

from fastood.images.near_duplicates import first_alike
from fastood.metrics.thresholds import KNOWN, Thresholds

_nothing = partial(np.empty, 0)


def group_weights(groups: np.ndarray) -> np.ndarray:
    """For each image, its share of its group, so that every object counts once."""
    _, which, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return 1 / sizes[which]


def share_interval(count: float, total: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for the share `count / total`. The count need not be whole."""
    low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
    high = float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0
    return low, high


def checked_acceptance(promise: dict[str, Any], accepted: int, images: int, objects: int) -> dict[str, Any]:
    """Holds what `Calibration.acceptance` gave to the known test images, which count as `objects`.

    If their own 95% interval does not meet the promised one, it takes its place.
    """
    if not images:
        return promise
    low, high = share_interval(accepted * objects / images, objects)
    is_contradicted = high < promise["low"] or low > promise["high"]
    tested = {"tested": images, "tested_accepted": accepted, "contradicted": is_contradicted}
    return promise | tested | ({"low": low, "high": high} if is_contradicted else {})


@dataclass(frozen=True, eq=False)
class Calibration:
    """The first two are [images, 2]: the score, and then the domain score."""

    known: np.ndarray
    unrelated: np.ndarray
    # Of each known image, where they are at hand.
    groups: np.ndarray = field(default_factory=_nothing)
    labels: np.ndarray = field(default_factory=_nothing)
    predictions: np.ndarray = field(default_factory=_nothing)

    @property
    def weights(self) -> np.ndarray:
        return group_weights(self.groups) if len(self.groups) else np.ones(len(self.known))

    def thresholds(self, accept: float, reject: float) -> Thresholds:
        scores, domain_scores = self.known.T
        return Thresholds.fit(scores, domain_scores, self.unrelated[:, 1], accept, reject, self.weights)

    def acceptance(self, thresholds: Thresholds) -> dict[str, Any] | None:
        """A 95% interval for the share of fresh known images that pass.

        n independent images cut the fresh ones into n + 1 blocks, and the share in some of those follows a
        Beta law (Tukey). A block is lost for each stopped image, and at most one below each threshold.
        """
        if not (images := len(self.known)):
            return None
        passes = np.array(thresholds.verdicts(*self.known.T)) == KNOWN
        objects = len(np.unique(self.groups)) or images
        stopped = float(self.weights[~passes].sum())
        # A threshold may lie anywhere in its block, even in the one below all the images.
        least_lost, most_lost = max(stopped, 0.5), stopped + 1 + self._second_block(thresholds, passes)
        return {
            "images": images,
            "objects": objects,
            "low": float(betaincinv(max(objects + 1 - most_lost, 1e-3), most_lost, 0.025)),
            "high": float(betaincinv(objects + 1 - least_lost, least_lost, 0.975)),
            "classes": self._by_class(passes),
        }

    def _second_block(self, thresholds: Thresholds, passes: np.ndarray) -> bool:
        """Whether the domain gate may lose one of its own: its last image is not already counted."""
        if not passes.any():
            return False
        scores, domain = self.known.T
        last = np.where(domain >= thresholds.domain, domain, np.inf).argmin()
        return bool(passes[last] and scores[last] > scores[passes].min())

    def _by_class(self, passes: np.ndarray) -> list[dict[str, Any]]:
        if not len(self.labels):
            return []
        names, which = np.unique(self.labels, return_inverse=True)
        is_first = first_alike(self.groups * len(names) + which) == np.arange(len(which))
        marks = {
            "images": np.ones_like(passes),
            "objects": is_first,
            "accepted": passes,
            "right": passes & (self.labels == self.predictions),
        }
        counts = {key: np.bincount(which, each) for key, each in marks.items()}
        return [
            {"name": name} | {key: int(each[at]) for key, each in counts.items()}
            for at, name in enumerate(names.tolist())
        ]
