"""The figures that others have published, from the CSV files in papers/.

A line there is one metric of one method and score with some `data` known, and has a column for each novel
set. The accuracy stands under `id`. A cell is in percent: a mean, or a mean ± its deviation over seeds.
The angular separability is no share, and is of all the sets together, under `mean`.
"""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fastood.metrics.ood import ID

PAPERS = Path(__file__).with_name("papers")
ACCURACY = "accuracy"
Line = tuple[str, str, str]  # A metric, a method and a score, which is empty for the accuracy.


@dataclass(frozen=True)
class Published:
    mean: float
    spread: float | None = None


@cache
def published_figures(paper: str, data: str) -> dict[Line, dict[str, Published]]:
    """Then by column. `paper` is the file's name."""
    found = {}
    for cells in csv.DictReader((PAPERS / f"{paper}.csv").read_text(encoding="utf-8").splitlines()):
        if cells.pop("data") == data:
            line = cells.pop("metric"), cells.pop("method"), cells.pop("score")
            found[line] = {
                name: Published(*map(float, cell.split("±"))) for name, cell in cells.items() if cell
            }
    return found


def leaderboard(benchmark: str, method: str, score: str) -> tuple[float, float, float] | None:
    """Near-OOD AUROC, far-OOD AUROC and accuracy on OpenOOD v1.5's leaderboard (Zhang et al.) of July 2025.

    Each is the mean of three ResNet-18s, but of one ResNet-50 for ImageNet-1K.
    """
    figures = published_figures("openood", benchmark)
    if aurocs := figures.get(("auroc", method, score)):
        return aurocs["nearood"].mean, aurocs["farood"].mean, figures[ACCURACY, method, ""][ID].mean
    return None
