"""The scores that thresholds are fitted on. A run keeps them, to be calibrated without its data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from fastood.detector.thresholds import KNOWN, Thresholds


@dataclass(frozen=True, eq=False)
class Calibration:
    """Each is [images, gates]: the score, and then the domain score if there is one."""

    known: np.ndarray
    unrelated: np.ndarray

    def thresholds(self, accept: float, reject: float) -> Thresholds:
        if self.known.shape[1] == 1:
            return Thresholds.fit(self.known[:, 0], self.unrelated[:, 0], accept, reject)
        return Thresholds.fit_gates(self.known[:, 0], self.known[:, 1], self.unrelated[:, 1], accept)

    def acceptance(self, thresholds: Thresholds) -> dict[str, Any] | None:
        """A 95% interval for the share of fresh known images that pass: an order statistic's Beta law."""
        if not (images := len(self.known)):
            return None
        passed = thresholds.verdicts(*self.known.T).count(KNOWN)
        low, high = betaincinv(passed, images + 1 - passed, [0.025, 0.975]).tolist()
        return {"images": images, "low": low, "high": high}
