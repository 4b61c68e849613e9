"""Finished runs, found and read."""

import zlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from fastood.analysis.intervals import Measure, auroc, proportion
from fastood.data.views import view_names
from fastood.metrics.ood import ID, JUDGED, SEMANTIC_OOD, TRUE_OOD, group_rows
from fastood.runs.finding import find_runs
from fastood.runs.folder import Run
from fastood.runs.metrics import Metrics, Pair
from fastood.scores.registry import IDENTITY_COLUMNS
from fastood.system.errors import InputError


class Result:
    """A finished run: its recipe, its figures, and a row for each test image."""

    def __init__(self, folder: Path) -> None:
        self.run = Run(folder)
        self.metrics = Metrics.read(self.run)
        self.recipe, self.record = self.run.recipe(), self.run.record()
        self.seed, self.scores = self.recipe.seed, self.metrics.scores
        self.counts = {name: each.count for name, each in self.metrics.sets.items()}
        self.fingerprints = {name: each.fingerprint for name, each in self.metrics.sets.items()}

    @property
    def imported(self) -> str | None:
        """Where the weights came from, if they were trained elsewhere."""
        record = self.record.get("imported")
        return str(record["source"]) if record else None

    @property
    def built(self) -> bool:
        """Whether `fastood build` made it on a frozen backbone, so that there is no training to report."""
        data, places = self.recipe.data, (self.recipe.output, self.run.folder.absolute())
        return self.recipe.model.freeze and data.train in [each / "data/photos.beton" for each in places]

    @property
    def views(self) -> list[str]:
        """A run of format 1 did not record them."""
        return self.record.get("views") or view_names(self.recipe.method.views())

    def column(self, name: str) -> np.ndarray:
        """Read each time: a large study's columns would not fit in memory together."""
        in_scores = name in (*IDENTITY_COLUMNS, *self.scores)
        file = self.run.scores_file if in_scores else self.run.margins_file
        try:
            with np.load(file, allow_pickle=False) as arrays:
                values = arrays[name]
        except (OSError, KeyError, ValueError, EOFError, BadZipFile, zlib.error):
            raise self._damaged(file) from None
        if len(values) != sum(self.counts.values()):
            raise self._damaged(file)
        return self.moved_with_the_run(values) if name == "file" else values

    def moved_with_the_run(self, files: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(files, return_inverse=True)
        own = (self.run.folder / "data" / Path(file).name for file in distinct)
        places = [
            str(new) if new.exists() and not Path(old).exists() else old
            for old, new in zip(distinct, own, strict=True)
        ]
        return np.array(places)[which]

    @cached_property
    def members(self) -> dict[str, np.ndarray]:
        """The rows of each set and each pool."""
        balance_seed = self.seed if self.metrics.settings.eval.balance_true_ood else None
        sets = self.column("set")
        if any(np.count_nonzero(sets == name) != count for name, count in self.counts.items()):
            raise self._damaged(self.run.scores_file)
        return group_rows(sets, self.metrics.ood_sets, balance_seed)

    @cached_property
    def is_judged(self) -> np.ndarray:
        """False for each test image that helped to set the gates, and so is no test of them."""
        if self.metrics.detector.test_objects is None:  # No test image did, in a run that lacks the entry.
            return np.ones(sum(self.counts.values()), bool)
        return self.column(JUDGED)

    def file_names(self) -> np.ndarray | None:
        """Older runs did not keep them."""
        try:
            return self.column("name")
        except InputError:
            return None

    def verdicts(self) -> np.ndarray:
        """Row for row with `column`. They are None where the run has no thresholds."""
        detector = self.metrics.detector
        return np.array(detector.thresholds.verdicts(*map(self.column, detector.gates)))

    def accuracy(self) -> Measure:
        return proportion(ID, (self.column("label") == self.column("prediction"))[self.members[ID]])

    def aurocs(self, score: str, pairs: Iterable[Pair]) -> dict[Pair, Measure]:
        values = self.column(score)
        return {pair: auroc(*(self._by_set(values, side) for side in pair)) for pair in pairs}

    def _by_set(self, values: np.ndarray, side: str) -> dict[str, np.ndarray]:
        kept = np.full(len(values), np.nan)
        kept[self.members[side]] = values[self.members[side]]
        names = {SEMANTIC_OOD: self.metrics.levels, TRUE_OOD: self.metrics.ood_sets}.get(side, [side])
        return {name: kept[self.members[name]] for name in names}

    def _damaged(self, file: Path) -> InputError:
        return InputError(f"{file} is missing or damaged. Write it again: fastood eval {self.run.folder}")


def find_results(paths: Iterable[Path]) -> tuple[list[Result], list[Path]]:
    """The finished runs in and below `paths`, each once, and the folders of the unfinished ones."""
    finished, unfinished = find_runs(paths, lambda run: run.finished)
    return [Result(run.folder) for run in finished], [run.folder for run in unfinished]
