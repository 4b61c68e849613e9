"""95% intervals over test images and seeds. docs/studies.md gives the model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, stdtrit

TAIL = 0.025
Z = 1.959963984540054


@dataclass(frozen=True, eq=False)
class Measure:
    """A share measured on one run, and how far each test image moves it."""

    value: float
    # By test set, one for each image. Their squares add up to the variance over fresh draws of the images.
    influence: Mapping[str, np.ndarray]
    trials: int  # The independent trials behind the value, at the least.


@dataclass(frozen=True)
class Interval:
    centre: float
    low: float
    high: float
    covers_seeds: bool

    @property
    def covers(self) -> str:
        return "test images and seeds" if self.covers_seeds else "test images only"

    @property
    def verdict(self) -> str:
        """For a difference."""
        if self.low <= 0 <= self.high:
            return "within noise"
        side = "higher" if self.centre > 0 else "lower"
        return side if self.covers_seeds else f"{side}, seed noise unknown"


@dataclass(frozen=True)
class Figure:
    values: tuple[float, ...]  # By seed.
    interval: Interval | None = None
    difference: Interval | None = None  # From the baseline.
    population: bool = False  # Whether its variance divides by the number of seeds, as OpenOOD's does.

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    @property
    def spread(self) -> float | None:
        """The standard deviation over seeds."""
        return float(np.std(self.values, ddof=0 if self.population else 1)) if len(self.values) > 1 else None


def auroc(known: Mapping[str, np.ndarray], novel: Mapping[str, np.ndarray]) -> Measure:
    """From each side's scores by test set, NaN marking an image left out (DeLong et al., 1988)."""
    ours, theirs = (np.concatenate(list(side.values())) for side in (known, novel))
    ours, theirs = np.sort(ours[~np.isnan(ours)]), np.sort(theirs[~np.isnan(theirs)])
    wins = {name: _share_below(theirs, scores) for name, scores in known.items()}
    losses = {name: 1 - _share_below(ours, scores) for name, scores in novel.items()}
    influence = {name: _influence(each, len(ours)) for name, each in wins.items()}
    influence |= {name: _influence(each, len(theirs)) for name, each in losses.items()}
    value = sum(float(np.nansum(each)) for each in wins.values()) / len(ours)
    return Measure(value, influence, min(len(ours), len(theirs)))


def proportion(name: str, hits: np.ndarray) -> Measure:
    return Measure(float(hits.mean()), {name: _influence(hits.astype(float), len(hits))}, len(hits))


def mean_of(measures: Sequence[Measure]) -> Measure:
    """Unweighted. An image that is in several, as the known ones are in each set's AUROC, counts once."""
    total = _weighted(measures, [1 / len(measures)] * len(measures))
    return Measure(float(np.mean([each.value for each in measures])), total.influence, total.trials)


def interval(runs: Sequence[Measure]) -> Interval:
    """For the mean over runs that differ by seed and share their test images."""
    centre = mean_of(runs).value
    reach = math.sqrt(_seed_term([run.value for run in runs]) + Z**2 * _image_variance(runs))
    if 0 < centre < 1:  # On the logit scale, which keeps its coverage near the ends.
        shift = reach / (centre * (1 - centre))
        low, high = float(expit(logit(centre) - shift)), float(expit(logit(centre) + shift))
    else:  # A perfect result has no variance to go by: this is the exact binomial bound.
        bound = TAIL ** (1 / runs[0].trials)
        low, high = (bound, 1.0) if centre >= 1 else (0.0, 1 - bound)
    return Interval(centre, low, high, len(runs) > 1)


def difference(ours: Mapping[int, Measure], baseline: Mapping[int, Measure]) -> Interval:
    """Both by seed. Always paired by test image, and by seed too where both have the same seeds."""
    sides = list(ours.values()), list(baseline.values())
    means = [mean_of(side) for side in sides]
    gap, covers_seeds = _weighted(means, [1, -1]), min(map(len, sides)) > 1
    if not covers_seeds:
        square = Z**2 * _variance(gap)
    elif ours.keys() == baseline.keys():
        gaps = [_weighted([ours[seed], baseline[seed]], [1, -1]) for seed in ours]
        square = _seed_term([each.value for each in gaps]) + Z**2 * _image_variance(gaps)
    else:
        own = sum(_variance(mean) - _image_variance(side) for mean, side in zip(means, sides, strict=True))
        seeds = sum(_seed_term([run.value for run in side]) for side in sides)
        square = seeds + Z**2 * max(0.0, _variance(gap) - own)
    reach = math.sqrt(square)
    return Interval(gap.value, max(-1.0, gap.value - reach), min(1.0, gap.value + reach), covers_seeds)


def over_seeds(gaps: Sequence[float]) -> Interval:
    """Student's interval for the mean of two or more seeds' differences, on the test images as they are."""
    centre, reach = float(np.mean(gaps)), math.sqrt(_seed_term(gaps))
    return Interval(centre, centre - reach, centre + reach, covers_seeds=True)


def _share_below(ranked: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Ties count half."""
    order, shares = np.argsort(scores), np.empty(len(scores))  # Searching in order is several times faster.
    shares[order] = ranked.searchsorted(scores[order], "left") + ranked.searchsorted(scores[order], "right")
    return np.where(np.isnan(scores), np.nan, shares / (2 * len(ranked)))


def _influence(outcomes: np.ndarray, total: int) -> np.ndarray:
    """Centred within the set, since a pool's count from each set is fixed."""
    count = int(np.count_nonzero(~np.isnan(outcomes)))
    return np.nan_to_num(outcomes - np.nanmean(outcomes)) * math.sqrt(count / max(1, count - 1)) / total


def _weighted(measures: Sequence[Measure], weights: Sequence[float]) -> Measure:
    influence: dict[str, np.ndarray] = {}
    for measure, weight in zip(measures, weights, strict=True):
        for name, each in measure.influence.items():
            influence[name] = influence.get(name, 0) + weight * each
    value = sum(weight * each.value for each, weight in zip(measures, weights, strict=True))
    return Measure(value, influence, min(each.trials for each in measures))


def _variance(measure: Measure) -> float:
    return sum(float(np.square(each).sum()) for each in measure.influence.values())


def _image_variance(runs: Sequence[Measure]) -> float:
    """What the images add that more seeds cannot remove: the covariance between two runs.

    The rest of each run's variance over images is already in the spread between the runs.
    """
    if (count := len(runs)) == 1:
        return _variance(runs[0])
    alone = sum(map(_variance, runs)) / count
    return max(0.0, (count * _variance(mean_of(runs)) - alone) / (count - 1))


def _seed_term(values: Sequence[float]) -> float:
    """The squared half-width for seeds alone.

    It keeps its own t quantile. Pooling degrees of freedom with the images' gives intervals that are too
    short whenever a few seeds happen to agree.
    """
    if (count := len(values)) == 1:
        return 0.0
    return float(stdtrit(count - 1, 1 - TAIL) ** 2 * np.var(values, ddof=1) / count)
