"""The scores that thresholds are fitted on. A run keeps them, to be calibrated without its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from fastood.detector.thresholds import KNOWN, Thresholds

GateScores = Mapping[str, np.ndarray]  # By the score's name.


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


def gate_columns(table: GateScores, score: str, domain_score: str | None) -> np.ndarray:
    return np.column_stack([table[name] for name in (score, domain_score) if name])
