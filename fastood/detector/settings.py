"""The recipe's `detector` keys."""

from pathlib import Path
from typing import Annotated

from fastood.scores.registry import AUTO, DOMAIN_KNN
from fastood.scores.settings import ScoreName
from fastood.system.settings import Mark, PositiveUnit, Settings


class DetectorSettings(Settings):
    score: ScoreName = "msp"
    domain_score: ScoreName = DOMAIN_KNN
    accept: PositiveUnit = 0.95
    reject: PositiveUnit = 0.95
    calibration: Annotated[Path | None, Mark.FILE] = None  # The recipe places it below data.root.

    def named_scores(self) -> list[str]:
        return [name for name in (self.score, self.domain_score) if name != AUTO]
