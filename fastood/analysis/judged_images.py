"""What one run made of each test image: its class and its verdict, counted and ranked."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastood.analysis.results import Result
from fastood.metrics.ood import ID
from fastood.metrics.thresholds import KNOWN


@dataclass(frozen=True)
class Kind:
    """A held-out class, or a whole set of data.ood."""

    name: str
    set_name: str
    rows: np.ndarray


@dataclass(frozen=True)
class ClassMatrix:
    """Known images by their class (rows) and the class they were given (columns)."""

    classes: list[str]
    counts: list[list[int]]
    sizes: list[int]  # A row's images, with those given a class that has no column.
    all_classes: int

    @property
    def partial(self) -> bool:
        return len(self.classes) < self.all_classes


class JudgedImages:
    def __init__(self, result: Result) -> None:
        self.result, self.known = result, result.members[ID]
        self.labels, self.predictions = result.column("label"), result.column("prediction")
        self.scores, self.verdicts = result.column(result.metrics.detector.score), result.verdicts()
        self.choices = result.metrics.detector.thresholds.choices
        self.passed = self.verdicts == KNOWN

    def most_known_first(self, rows: np.ndarray) -> np.ndarray:
        """The domain gate may stop an image whose score is high, so the verdict counts before the score."""
        return rows[np.lexsort((-self.scores[rows], ~self.passed[rows]))]

    @cached_property
    def misclassified(self) -> np.ndarray:
        """The rows of known images with a wrong class, the most confident first."""
        return self.most_known_first(self.known[self.labels[self.known] != self.predictions[self.known]])

    @cached_property
    def rejected(self) -> np.ndarray:
        """The rows of known images with another verdict: the True OOD first, then from the lowest score."""
        rows = self.known[~self.passed[self.known]] if self.choices else self.known[:0]
        return rows[np.lexsort((self.scores[rows], ~np.isin(self.verdicts[rows], self.choices[2:])))]

    @cached_property
    def class_sizes(self) -> Counter[str]:
        return Counter(self.labels[self.known].tolist())

    @cached_property
    def mistakes(self) -> list[tuple[str, str, int]]:
        """A known class, the wrong class given, and how often. The most frequent come first."""
        found = [(*pair, count) for pair, count in self._pairs.items() if pair[0] != pair[1]]
        return sorted(found, key=lambda each: (-each[2], each))

    @cached_property
    def _pairs(self) -> Counter[tuple[str, str]]:
        sides = self.labels[self.known].tolist(), self.predictions[self.known].tolist()
        return Counter(zip(*sides, strict=True))

    def class_matrix(self, most: int) -> ClassMatrix:
        """With more than `most` classes, it has those of the most frequent mistakes."""
        shown = everyone = {name for pair in self._pairs for name in pair} | set(self.result.metrics.classes)
        if len(everyone) > most:
            shown = set()
            for label, given, _ in self.mistakes:
                if len(wider := shown | {label, given}) > most:
                    break
                shown = wider
        classes = sorted(shown)
        counts = [[self._pairs[label, given] for given in classes] for label in classes]
        return ClassMatrix(classes, counts, [self.class_sizes[name] for name in classes], len(everyone))

    def held_out_classes(self) -> list[Kind]:
        """Those that most often pass as known come first."""
        found = []
        for level in self.result.metrics.levels:
            rows = self.result.members[level]
            rows = rows[np.argsort(self.labels[rows], kind="stable")]
            names, starts = np.unique(self.labels[rows], return_index=True)
            parts = zip(names.tolist(), np.split(rows, starts[1:]), strict=True)
            found += [Kind(name, level, part) for name, part in parts]
        return sorted(found, key=lambda kind: -self.passed[kind.rows].mean())

    def ood_sets(self) -> list[Kind]:
        return [Kind(name, name, self.result.members[name]) for name in self.result.metrics.ood_sets]

    def verdict_counts(self, rows: np.ndarray) -> dict[str, int]:
        verdicts = self.verdicts[rows[self.result.is_judged[rows]]]
        return {choice: int(np.count_nonzero(verdicts == choice)) for choice in self.choices}

    def classes_given(self, rows: np.ndarray) -> list[tuple[str, int, int]]:
        """A class, how many of `rows` were given it, and how many of those passed. Most passed first."""
        given = Counter(self.predictions[rows].tolist())
        passed = Counter(self.predictions[rows[self.passed[rows]]].tolist())
        found = [(name, count, passed[name]) for name, count in given.items()]
        return sorted(found, key=lambda each: (-each[2], -each[1], each[0]))
