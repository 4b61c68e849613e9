"""The runs of a paper's study, and what they say of its claims. It needs only each run's metrics.json."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, nan
from statistics import fmean

from fastood.analysis.grouping import Group, partition
from fastood.analysis.intervals import Figure, Interval, over_seeds
from fastood.analysis.paper_studies import PAPERS_WAY, Claim, PaperStudy, Side, departure_warning
from fastood.analysis.published import ACCURACY, Published
from fastood.analysis.study import Comparison, Study
from fastood.metrics.ood import ID
from fastood.recipe.keys import dotted
from fastood.runs.metrics import Angles, Metrics, Pair

MEAN_COLUMN = "mean over sets"
SEPARABILITY = "separability"
HOLDS, OPPOSITE, NOISE = "holds", "the opposite holds", "within noise"


@dataclass(frozen=True)
class Column:
    """One comparison, or the mean of several."""

    name: str
    parts: Mapping[str, Pair]  # By the column of the published figures.


KNOWN_IMAGES = Column("known images", {ID: (ID, ID)})


@dataclass(frozen=True)
class MethodRuns:
    label: str
    method: str  # A key of the study's `methods`.
    splits: Sequence[Mapping[int, Metrics]]  # Each by seed.

    @property
    def seeds(self) -> list[int]:
        """Those that every split has."""
        return [seed for seed in self.splits[0] if all(seed in split for split in self.splits)]

    def by_seed(self, metric: str, score: str, column: Column) -> dict[int, float]:
        """Means over the splits."""
        splits = self._values(metric, score, column)
        return {seed: fmean(split[seed] for split in splits) for seed in self.seeds} if splits else {}

    def figure(self, metric: str, score: str, column: Column) -> Figure | None:
        """It has a deviation only where each split has the same seeds."""
        if not (splits := self._values(metric, score, column)):
            return None
        if any(split.keys() != splits[0].keys() for split in splits):
            return Figure((fmean(fmean(split.values()) for split in splits),))
        return Figure(tuple(self.by_seed(metric, score, column).values()))

    def _values(self, metric: str, score: str, column: Column) -> list[dict[int, float]]:
        """Empty if any run lacks the figure."""
        pairs = list(column.parts.values())
        found = [{seed: _value(run, metric, score, pairs) for seed, run in of.items()} for of in self.splits]
        return [] if any(isnan(value) for split in found for value in split.values()) else found


@dataclass(frozen=True)
class Evidence:
    """For one claim on one column: the differences between its two sides, a share's in points."""

    claim: Claim
    column: str
    gaps: tuple[float, ...]  # Seed by seed.
    published: float | None

    @property
    def interval(self) -> Interval | None:
        return over_seeds(self.gaps) if len(self.gaps) > 1 else None

    @property
    def verdict(self) -> str | None:
        if not (interval := self.interval):
            return None
        if interval.verdict == NOISE:
            return NOISE
        return HOLDS if interval.verdict == self.claim.expect else OPPOSITE


@dataclass(frozen=True)
class Reproduction:
    study: PaperStudy
    methods: Sequence[MethodRuns]
    departures: str | None

    @property
    def example(self) -> Metrics:
        return next(iter(self.methods[0].splits[0].values()))

    @property
    def columns(self) -> list[Column]:
        if pairs := self.study.paper.columns:
            published = {name for figures in self.study.figures.values() for name in figures}
            return [Column(name, {name: pair}) for name, pair in pairs.items() if name in published]
        found = [Column(name, {name: (ID, name)}) for name in self.example.novel_sets]
        if len(averaged := self.study.averaged(self.example.novel_sets)) > 1:
            found.append(Column(MEAN_COLUMN, {name: (ID, name) for name in averaged}))
        return found

    def published(self, metric: str, method: str, score: str, column: Column) -> Published | None:
        figures = self.study.figures.get((metric, method.removesuffix(PAPERS_WAY), score), {})
        if metric == SEPARABILITY:
            return figures.get("mean") if column.name == MEAN_COLUMN else None
        if not column.parts.keys() <= figures.keys():
            return None
        parts = [figures[name] for name in column.parts]
        return parts[0] if len(parts) == 1 else Published(fmean(each.mean for each in parts))

    def evidence(self) -> list[list[Evidence]]:
        """For each claim that these runs can test."""
        return [found for claim in self.study.claims if (found := list(self._evidence(claim)))]

    def _evidence(self, claim: Claim) -> Iterator[Evidence]:
        sides, scale = (claim.of, claim.against), 1 if claim.metric == SEPARABILITY else 100
        for column in [KNOWN_IMAGES] if claim.metric == ACCURACY else self.columns:
            if claim.sets and column.name not in claim.sets:
                continue
            ours, others = (self._by_seed(claim.metric, side, column) for side in sides)
            if gaps := tuple(scale * (ours[seed] - others[seed]) for seed in ours if seed in others):
                first, second = (self.published(claim.metric, s.method, s.score, column) for s in sides)
                is_published = claim not in self.study.own_claims
                gap = first.mean - second.mean if first and second and is_published else None
                yield Evidence(claim, column.name, gaps, gap)

    def _by_seed(self, metric: str, side: Side, column: Column) -> dict[int, float]:
        """Empty for a method that is there with several settings, since a claim is of one."""
        found = [each for each in self.methods if each.method == side.method]
        return found[0].by_seed(metric, side.score, column) if len(found) == 1 else {}


def reproductions(study: Study) -> Iterator[Reproduction]:
    """The splits of a paper's study go together, since its published figures are means over them."""

    def alike(comparison: Comparison) -> tuple[object, ...]:
        run = comparison.example
        return comparison.paper, frozenset((name, run.fingerprints[name]) for name in run.metrics.ood_sets)

    for parts in partition(filter(_groups, study.comparisons), alike):
        paper = parts[0].paper
        assert paper is not None
        distinct = len({paper.split_of(each.example.recipe) for each in parts}) == len(parts)
        if distinct and (together := _reproduction(paper, parts)).methods:
            yield together
        else:
            yield from (_reproduction(paper, [each]) for each in parts)


def _groups(comparison: Comparison) -> dict[str, Group]:
    """Those that the paper has figures for, by label."""
    paper, first = comparison.paper, {group: group.results[0] for group in comparison.groups}
    return {g.label: g for g, run in first.items() if paper and paper.has(run.recipe) and not run.imported}


def _reproduction(paper: PaperStudy, comparisons: Sequence[Comparison]) -> Reproduction:
    splits = list(map(_groups, comparisons))
    shared = {
        label: paper.method_of(dotted(group.results[0].recipe))
        for label, group in splits[0].items()
        if all(label in split for split in splits)
    }
    # The settings in a label would only widen the table, where each method is there once.
    once = len(set(shared.values())) == len(shared)
    methods = []
    for label, method in shared.items():
        runs = [{run.seed: run.metrics for run in split[label].results} for split in splits]
        methods.append(MethodRuns(method if once else label, method, runs))
    recipes = [run.recipe for split in splits for group in split.values() for run in group.results]
    return Reproduction(paper, methods, departure_warning(paper, recipes))


def _value(run: Metrics, metric: str, score: str, pairs: Sequence[Pair]) -> float:
    """NaN if the run lacks it."""
    if metric == ACCURACY:
        return run.accuracy
    if metric == SEPARABILITY:  # Over several sets it is that of the mean angles, as in the paper.
        separability = Angles.averaged([run.separability[novel] for _, novel in pairs]).separability
        return nan if separability is None else separability
    if any((score, pair) not in run.detections for pair in pairs):
        return nan
    return fmean(run.detections[score, pair].figure(metric) for pair in pairs)
