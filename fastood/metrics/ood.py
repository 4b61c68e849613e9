"""The figures of both papers, from a score table. docs/metrics.md defines each."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastood.data.settings import LEVEL
from fastood.system.seeds import Stream, generator

ID, SEMANTIC_OOD, TRUE_OOD = "id", "semantic_ood", "true_ood"
JUDGED = "is_judged"  # The column of margins.npz that says which test images count in the verdicts' figures.
METRICS = {
    "auroc": "AUROC",
    "aupr_in": "AUPR-in",
    "aupr_out": "AUPR-out",
    "fpr95": "FPR95",
    "fpr95_id_positive": "FPR95-id",
}


def detection_metrics(known: np.ndarray, novel: np.ndarray, trapezoid: bool = False) -> dict[str, float]:
    """Both hold scores, where higher means more in-distribution. One sort serves all the figures."""
    known_at, novel_at = _counts(known, novel)
    accepted = _Curve(known_at[::-1], novel_at[::-1])
    flagged = _Curve(novel_at, known_at)
    return {
        "auroc": _area(np.r_[0, accepted.false_rate], np.r_[0, accepted.recall]),
        "aupr_in": accepted.aupr(trapezoid),
        "aupr_out": flagged.aupr(trapezoid),
        "fpr95": flagged.fpr95(),
        "fpr95_id_positive": accepted.fpr95(),
    }


def roc_curve(known: np.ndarray, novel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of the known and of the novel images that are flagged, as the threshold rises."""
    flagged = _Curve(*_counts(known, novel)[::-1])
    return np.r_[0, flagged.false_rate], np.r_[0, flagged.recall]


def _counts(known: np.ndarray, novel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many images of each side have each distinct score, from the lowest up."""
    values, places = np.unique(np.concatenate([known, novel]), return_inverse=True)
    if not (len(known) and len(novel) and np.isfinite(values).all()):
        raise ValueError("both sides need scores, and all must be finite")
    known_at, novel_at = (np.bincount(side, minlength=len(values)) for side in np.split(places, [len(known)]))
    return known_at, novel_at


class _Curve:
    """The rates as a threshold passes each distinct score, from the images of each side that have it."""

    def __init__(self, positives: np.ndarray, negatives: np.ndarray) -> None:
        hits, misses = positives.cumsum(), negatives.cumsum()
        self.recall, self.false_rate = hits / hits[-1], misses / misses[-1]
        self.precision = hits / (hits + misses)

    def fpr95(self) -> float:
        return float(self.false_rate[np.argmax(self.recall >= 0.95)])

    def aupr(self, trapezoid: bool) -> float:
        # Summed from the highest recall down, as scikit-learn does, so that the last digits agree too.
        recall, precision = np.r_[self.recall[::-1], 0], np.r_[self.precision[::-1], 1]
        return -_area(recall, precision) if trapezoid else float(-(np.diff(recall) * precision[:-1]).sum())


def _area(x: np.ndarray, y: np.ndarray) -> float:
    return float((np.diff(x) * (y[1:] + y[:-1]) / 2).sum())


def angular_separability(known_cos: np.ndarray, novel_cos: np.ndarray) -> dict[str, float | None]:
    """(mean out - mean in)^2 / (var out + var in) of the angles, in radians (Ravikumar et al., eq. 8)."""
    known, novel = np.arccos(known_cos), np.arccos(novel_cos)
    spread = known.var() + novel.var()
    return {
        "separability": float((novel.mean() - known.mean()) ** 2 / spread) if spread else None,
        "mean_in": float(known.mean()),
        "std_in": float(known.std()),
        "mean_out": float(novel.mean()),
        "std_out": float(novel.std()),
    }


def group_rows(sets: np.ndarray, true_sets: Iterable[str], balance_seed: int | None) -> dict[str, np.ndarray]:
    """The table's rows for each set and each pool. With a seed, `true_ood` takes as many from each set."""
    true_sets = list(true_sets)
    rows = {name: np.flatnonzero(sets == name) for name in dict.fromkeys(sets.tolist())}
    groups = {name: members for name, members in rows.items() if name not in true_sets}
    if levels := [members for name, members in groups.items() if name != ID]:
        groups[SEMANTIC_OOD] = np.concatenate(levels)
    if pool := [rows[name] for name in true_sets]:
        groups |= dict(zip(true_sets, pool, strict=True))
        if balance_seed is not None:
            random, fewest = generator(balance_seed, Stream.BALANCE), min(map(len, pool))
            pool = [np.sort(random.permutation(members)[:fewest]) for members in pool]
        groups[TRUE_OOD] = np.concatenate(pool)
    return groups


def repeated_pools(sets: Iterable[str]) -> set[str]:
    """The pools that have one member, and so its figures."""
    members = Counter(SEMANTIC_OOD if LEVEL.fullmatch(name) else TRUE_OOD for name in sets if name != ID)
    return {pool for pool, count in members.items() if count == 1}


def metric_rows(
    scores: Mapping[str, np.ndarray], groups: Mapping[str, np.ndarray], trapezoid: bool = False
) -> list[dict[str, Any]]:
    """For each score: `id` against every other group, then Semantic-vs-True."""
    pairs = [(ID, name) for name in groups if name != ID]
    if SEMANTIC_OOD in groups and TRUE_OOD in groups:
        pairs.append((SEMANTIC_OOD, TRUE_OOD))
    return [
        {
            "score": name,
            "known": known,
            "novel": novel,
            "n_known": len(groups[known]),
            "n_novel": len(groups[novel]),
            **detection_metrics(values[groups[known]], values[groups[novel]], trapezoid),
        }
        for name, values in scores.items()
        for known, novel in pairs
    ]


def mean_rows(rows: list[dict[str, Any]], ood_groups: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    """For each score and group, the unweighted mean of its sets' rows."""
    by_set = {(row["score"], row["novel"]): row for row in rows if row["known"] == ID}
    return [
        {"score": score, "group": group}
        | {metric: float(np.mean([by_set[score, name][metric] for name in sets])) for metric in METRICS}
        for score in dict.fromkeys(row["score"] for row in rows)
        for group, sets in ood_groups.items()
    ]
