"""The recipe's `detector` keys."""

from pathlib import Path
from typing import Annotated

from fastood.scores.registry import AUTO, DOMAIN_KNN
from fastood.scores.settings import ScoreName
from fastood.system.settings import Mark, PositiveUnit, Settings


class DetectorSettings(Settings):
    score: ScoreName = "msp"
    """The score that tells known images from new kinds. With `auto`, the best of several is chosen without
    any test image."""
    domain_score: ScoreName = DOMAIN_KNN
    """The score that tells unrelated images from the rest. It may be the same as `detector.score`."""
    accept: PositiveUnit = 0.95
    """The share of known images to accept."""
    reject: PositiveUnit = 0.95
    """With one score in both gates, the share of the reserved outliers to call `true_ood`."""
    calibration: Annotated[Path | None, Mark.FILE] = None
    """A beton of unrelated images that sets the domain gate, in place of the reserved outliers."""

    def named_scores(self) -> list[str]:
        return [name for name in (self.score, self.domain_score) if name != AUTO]
