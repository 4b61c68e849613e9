"""A study's figures: for each group, score and OOD set, the mean over seeds and how sure it is."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastood.evaluation.metrics import ID, METRICS, SEMANTIC_OOD, TRUE_OOD
from fastood.studies.grouping import Group, group_results, matching, partition
from fastood.studies.intervals import Interval, Measure, difference, interval, mean_of
from fastood.studies.results import Pair, Result, find_results
from fastood.system.errors import InputError, listing, suggestion

# The unweighted mean over the novel sets. No set can have the empty name.
MEAN: Pair = ID, ""


@dataclass(frozen=True)
class Figure:
    values: tuple[float, ...]  # By seed.
    interval: Interval | None = None
    difference: Interval | None = None  # From the baseline.

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    @property
    def spread(self) -> float | None:
        """The sample standard deviation over seeds."""
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None


class Comparison:
    """Groups that were tested on the very same images, so that their figures can be compared."""

    def __init__(
        self, groups: list[Group], baseline: Group, score: str | None, apart: Collection[str]
    ) -> None:
        self.groups, self.baseline = groups, baseline
        self.example = example = baseline.results[0]
        self.scores = list(dict.fromkeys(name for group in groups for name in group.scores))
        shared = [name for name in self.scores if all(name in group.scores for group in groups)]
        choices = shared or self.scores or [example.detector_score]
        usual = example.detector_score if example.detector_score in choices else choices[0]
        self.score = score if score and score in self.scores else usual
        self.averaged = [name for name in example.novel_sets if name not in apart] or example.novel_sets
        self.pairs = list(dict.fromkeys(pair for _, pair in example.rows))
        self.accuracy = self._figures({group: [run.accuracy() for run in group.results] for group in groups})
        self.figures: dict[tuple[Group, str, Pair], dict[str, Figure]] = {}  # Then by metric.
        for name in self.scores if self.pairs else ():
            self._add_score(name)

    @property
    def headline(self) -> Pair:
        return (ID, self.averaged[0]) if len(self.averaged) == 1 else MEAN

    @property
    def distinct_pairs(self) -> list[Pair]:
        """Without the pools that hold a single set."""
        sizes = {(ID, SEMANTIC_OOD): len(self.example.levels), (ID, TRUE_OOD): len(self.example.true_sets)}
        return [pair for pair in self.pairs if sizes.get(pair) != 1]

    @property
    def description(self) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in self.example.counts.items())

    def having(self, score: str) -> list[Group]:
        return [group for group in self.groups if score in group.scores]

    def _add_score(self, score: str) -> None:
        averaged = [(ID, name) for name in self.averaged]
        aurocs = {
            group: [run.aurocs(score, self.pairs) for run in group.results] for group in self.having(score)
        }
        for pair in (MEAN, *self.pairs):
            parts = averaged if pair == MEAN else [pair]
            measures = {
                group: [mean_of([run[part] for part in parts]) for run in runs]
                for group, runs in aurocs.items()
            }
            for group, figure in self._figures(measures).items():
                rows = [[run.rows[score, part] for part in parts] for run in group.results]
                self.figures[group, score, pair] = {
                    metric: Figure(tuple(float(np.mean([row[metric] for row in run])) for run in rows))
                    for metric in METRICS
                } | {"auroc": figure}

    def _figures(self, measures: Mapping[Group, list[Measure]]) -> dict[Group, Figure]:
        by_seed = {group: dict(zip(group.seeds, runs, strict=True)) for group, runs in measures.items()}
        base = by_seed.get(self.baseline)
        return {
            group: Figure(
                tuple(run.value for run in runs),
                interval(runs),
                difference(by_seed[group], base) if base and group is not self.baseline else None,
            )
            for group, runs in measures.items()
        }


@dataclass(frozen=True)
class Study:
    comparisons: list[Comparison]
    warnings: list[str]


def load_study(
    paths: Iterable[Path], baseline: str | None = None, score: str | None = None, apart: Collection[str] = ()
) -> Study:
    """Of the runs in and below `paths`."""
    results, unfinished = find_results(paths)
    study = study_of(results, baseline, score, apart)
    if unfinished:
        study.warnings.append(f"Left out as unfinished: {listing(unfinished)}.")
    return study


def study_of(
    results: Sequence[Result],
    baseline: str | None = None,
    score: str | None = None,
    apart: Collection[str] = (),
) -> Study:
    """`score` leads the report, and the sets in `apart` stay out of the mean over sets."""
    warnings, cohorts = [], []
    for tested_alike in partition(results, lambda result: frozenset(result.fingerprints.items())):
        groups, repeats = group_results(tested_alike)
        cohorts.append(groups)
        warnings += repeats
    everyone = [group for groups in cohorts for group in groups]
    chosen = [matching(groups, baseline) if baseline else None for groups in cohorts]
    if baseline and not any(chosen):
        labels = (group.label for group in everyone)
        raise InputError(f"--baseline: no group or folder is {baseline!r}. {suggestion(baseline, labels)}")
    if score and score not in (scores := [name for group in everyone for name in group.scores]):
        raise InputError(f"--score: these runs have no score {score!r}. {suggestion(score, scores)}")
    if len(cohorts) > 1:
        warnings.insert(0, _different_data([groups[0].results[0] for groups in cohorts]))
    for group in everyone:
        if partial := {name for run in group.results for name in run.scores} - set(group.scores):
            warnings.append(
                f"Only some seeds of {group.label} have {listing(sorted(partial))}, so it is reported "
                "without. Add a score with `fastood eval RUN eval.scores=[...]`."
            )
    # From seed to seed, a run's own warning differs only in its counts and its example.
    own = [warning for run in results for warning in run.metrics.get("warnings", [])]
    warnings += [
        first for first, *_ in partition(own, lambda text: re.sub(r"\d[\d,]* |such as .*", "", text))
    ]
    comparisons = [
        Comparison(groups, base or groups[0], score, apart)
        for groups, base in zip(cohorts, chosen, strict=True)
    ]
    return Study(comparisons, warnings)


def _different_data(examples: list[Result]) -> str:
    names = dict.fromkeys(name for each in examples for name in each.fingerprints)
    differing = [name for name in names if len({each.fingerprints.get(name) for each in examples}) > 1]
    return (
        f"These runs have different test data (in {listing(differing)}), so they are reported in "
        f"{len(examples)} parts and not compared across them."
    )
