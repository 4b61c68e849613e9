"""Two detectors' answers to the same labelled images. They need not know the same classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import binomtest

from fastood.metrics.thresholds import KNOWN, VERDICT_WORDS


@dataclass(frozen=True, eq=False)
class Answers:
    """Of one detector, a row for each image."""

    run: str
    said: np.ndarray  # The class of an image that passed, and the verdict of one that was stopped.
    passed: np.ndarray
    knows: np.ndarray  # Whether the image's class is one of its own.
    right: np.ndarray  # Passed as its class or, if that is not known, stopped.

    @classmethod
    def of(
        cls,
        run: str,
        classes: Sequence[str],
        labels: np.ndarray,
        answers: Sequence[Mapping[str, Any]],
    ) -> Self:
        passed = np.array([each["verdict"] in (KNOWN, None) for each in answers])
        verdicts = [f"stopped as {VERDICT_WORDS.get(each['verdict'])}" for each in answers]
        said = np.where(passed, [each["class"] for each in answers], verdicts)
        knows = np.isin(labels, classes)
        return cls(run, said, passed, knows, np.where(knows, passed & (said == labels), ~passed))


@dataclass(frozen=True, eq=False)
class TwoDetectors:
    names: list[str]
    labels: np.ndarray
    old: Answers
    new: Answers

    def changes(self) -> dict[str, np.ndarray]:
        """The rows of each kind of changed answer."""
        old, new = self.old, self.new
        differs = (old.said != new.said) | (old.passed != new.passed)
        kinds = {
            # To stop an image is right only for a detector that lacks its class, so one answer can be either.
            "Now wrong": old.right & ~new.right,
            "Now right": ~old.right & new.right,
            "Changed, and right both times": differs & old.right & new.right,
            "Changed, and wrong both times": differs & ~old.right & ~new.right,
        }
        return {kind: np.flatnonzero(rows) for kind, rows in kinds.items() if rows.any()}

    def differ_beyond_noise(self) -> bool:
        """McNemar's exact test, at 5%."""
        gains = self.new.right[self.old.right != self.new.right]
        return len(gains) > 0 and binomtest(int(gains.sum()), len(gains)).pvalue < 0.05
