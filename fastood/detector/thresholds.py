"""The two thresholds that turn a score into a verdict."""

import math
from dataclasses import dataclass

import numpy as np

KNOWN, SEMANTIC_OOD, TRUE_OOD, OOD = "known", "semantic_ood", "true_ood", "ood"


@dataclass(frozen=True)
class Thresholds:
    """Known from `upper` up, True OOD below `lower`, Semantic OOD between. `advice` explains a gap."""

    upper: float | None = None
    lower: float | None = None
    advice: str | None = None

    @classmethod
    def fit(cls, known: np.ndarray, outliers: np.ndarray, accept: float, reject: float) -> "Thresholds":
        """From the scores of validation images and of outliers that were never trained on."""
        if not len(known):
            return cls(
                advice="There are no validation images, so no thresholds and no verdicts. "
                "To get them, train with data.val_fraction above 0."
            )
        upper = float(np.sort(known)[-_count(accept, len(known))])
        if not len(outliers):
            return cls(
                upper,
                advice="Verdicts are known or ood. For three, give a beton of unrelated images: "
                "fastood eval RUN detector.calibration=FILE.beton",
            )
        lower = math.nextafter(float(np.sort(outliers)[_count(reject, len(outliers)) - 1]), math.inf)
        if lower >= upper:
            return cls(
                upper,
                advice=f"The thresholds cross: only {np.mean(outliers < upper):.0%} of the outliers "
                "score below the upper one, so verdicts are known or ood. For three, lower "
                "detector.reject or detector.accept, try another detector.score, or train with outliers.",
            )
        return cls(upper, lower)

    @property
    def choices(self) -> tuple[str, ...]:
        if self.upper is None:
            return ()
        return (KNOWN, OOD) if self.lower is None else (KNOWN, SEMANTIC_OOD, TRUE_OOD)

    def verdicts(self, scores: np.ndarray) -> list[str | None]:
        if self.upper is None:
            return [None] * len(scores)
        rank = sum((scores < cut).astype(int) for cut in (self.upper, self.lower) if cut is not None)
        return np.array(self.choices)[rank].tolist()


def _count(share: float, total: int) -> int:
    """The fewest of `total` that make up `share`, with no extra one for the rounding of the product."""
    return max(1, math.ceil(share * total - 1e-9))
