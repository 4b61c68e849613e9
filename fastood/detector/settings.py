"""The recipe's `detector` keys."""

from pathlib import Path
from typing import Annotated

from fastood.scores.settings import ScoreName
from fastood.system.settings import Mark, PositiveUnit, Settings


class DetectorSettings(Settings):
    score: ScoreName = "msp"
    accept: PositiveUnit = 0.95
    reject: PositiveUnit = 0.95
    calibration: Annotated[Path | None, Mark.FILE] = None  # The recipe places it below data.root.
