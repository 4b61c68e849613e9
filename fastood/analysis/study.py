"""A study's figures: for each group, score and OOD set, the mean over seeds and how sure it is."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastood.analysis.grouping import Group, fitting, group_results, matching, partition
from fastood.analysis.intervals import Figure, Measure, difference, interval, mean_of
from fastood.analysis.paper_studies import PaperStudy, study_with
from fastood.analysis.results import Result, find_results
from fastood.metrics.ood import ID, METRICS, repeated_pools
from fastood.runs.metrics import Pair
from fastood.system.errors import InputError, listing, suggestion

# The unweighted mean over the novel sets. No set can have the empty name.
MEAN: Pair = ID, ""
OTHER_METRICS = [metric for metric in METRICS if metric != "auroc"]  # These have no interval.


class Comparison:
    """Groups that were tested on the very same images, so that their figures can be compared."""

    def __init__(
        self,
        groups: list[Group],
        baseline: Group,
        score: str | None,
        paper: PaperStudy | None,
        population: bool,
    ) -> None:
        self.groups, self.baseline, self.population = groups, baseline, population
        self.results = [run for group in groups for run in group.results]
        self.example = example = baseline.results[0]
        self.scores = list(dict.fromkeys(name for group in groups for name in group.scores))
        shared = [name for name in self.scores if all(name in group.scores for group in groups)]
        choices = shared or self.scores or [example.metrics.detector.score]
        usual = example.metrics.detector.score if example.metrics.detector.score in choices else choices[0]
        self.score = score if score and score in self.scores else usual
        self.own_scores: dict[Group, str] = {}  # For the main table, where they are not the leading one.
        self.paper = paper or (None if example.imported else study_with(example.recipe))
        self.averaged = self.paper_sets if paper else example.metrics.novel_sets
        self.headline: Pair = (ID, self.averaged[0]) if len(self.averaged) == 1 else MEAN
        self.ood_groups = _ood_groups([example, *self.results])
        self.group_pairs = [(ID, name) for name in self.ood_groups]  # Their names are never a set's.
        self.pairs = example.metrics.pairs
        self.accuracy = self._figures({group: [run.accuracy() for run in group.results] for group in groups})
        self.figures: dict[tuple[Group, str, Pair], dict[str, Figure]] = {}  # Then by metric.
        for name in self.scores if self.pairs else ():
            self._add_score(name)

    @property
    def paper_sets(self) -> list[str]:
        """The novel sets, without those that the paper of this study leaves out of its means."""
        names = self.example.metrics.novel_sets
        return self.paper.averaged(names) if self.paper else names

    @property
    def distinct_pairs(self) -> list[Pair]:
        """Without the pools that hold a single set."""
        repeats = {(ID, pool) for pool in repeated_pools(self.example.counts)}
        return [pair for pair in self.pairs if pair not in repeats]

    def having(self, score: str) -> list[Group]:
        return [group for group in self.groups if score in group.scores]

    def _add_score(self, score: str) -> None:
        means = {MEAN: self.averaged} | {(ID, name): sets for name, sets in self.ood_groups.items()}
        aurocs = {g: [run.aurocs(score, self.pairs) for run in g.results] for g in self.having(score)}
        for pair in (*means, *self.pairs):
            parts = [(ID, name) for name in means[pair]] if pair in means else [pair]
            measures = {
                g: [mean_of([run[part] for part in parts]) for run in runs] for g, runs in aurocs.items()
            }
            for group, figure in self._figures(measures).items():
                rows = [[run.metrics.detections[score, part] for part in parts] for run in group.results]
                figures = self.figures[group, score, pair] = {"auroc": figure}
                for metric in OTHER_METRICS:
                    values = tuple(float(np.mean([row.figure(metric) for row in run])) for run in rows)
                    figures[metric] = Figure(values, population=self.population)

    def _figures(self, measures: Mapping[Group, list[Measure]]) -> dict[Group, Figure]:
        by_seed = {group: dict(zip(group.seeds, runs, strict=True)) for group, runs in measures.items()}
        base = by_seed.get(self.baseline)
        figures = {}
        for group, runs in measures.items():
            gap = difference(by_seed[group], base) if base and group is not self.baseline else None
            figures[group] = Figure(tuple(run.value for run in runs), interval(runs), gap, self.population)
        return figures


@dataclass(frozen=True)
class Study:
    comparisons: list[Comparison]
    warnings: list[str]

    @property
    def only_run(self) -> Result | None:
        """None if there are several."""
        first, *others = (run for comparison in self.comparisons for run in comparison.results)
        return None if others else first


def load_study(
    paths: Iterable[Path],
    baseline: str | None = None,
    score: str | None = None,
    own_scores: Iterable[str] = (),
) -> Study:
    """Of the runs in and below `paths`. Each of `own_scores` is GROUP=NAME, and a later one wins."""
    results, unfinished = find_results(paths)
    study = study_of(results, baseline, score)
    for choice in own_scores:
        _give_score(study, choice)
    if unfinished:
        study.warnings.append(f"Left out as unfinished: {listing(unfinished)}.")
    return study


def study_of(
    results: Sequence[Result],
    baseline: str | None = None,
    score: str | None = None,
    paper: PaperStudy | None = None,
    population: bool = False,
) -> Study:
    """`score` leads the report, and with a `paper` every mean over sets is taken as that paper does."""
    warnings, parts = [], []
    for tested_alike in partition(results, lambda result: frozenset(result.fingerprints.items())):
        groups, repeats = group_results(tested_alike)
        parts.append(groups)
        warnings += repeats
    everyone = [group for groups in parts for group in groups]
    chosen = [matching(groups, baseline) if baseline else None for groups in parts]
    if baseline and not any(chosen):
        labels = (group.label for group in everyone)
        raise InputError(f"--baseline: no group or folder is {baseline!r}. {suggestion(baseline, labels)}")
    if score and score not in (scores := [name for group in everyone for name in group.scores]):
        raise InputError(f"--score: these runs have no score {score!r}. {suggestion(score, scores)}")
    if len(parts) > 1:
        warnings.insert(0, _different_data([groups[0].results[0] for groups in parts]))
    for group in everyone:
        if partial := {name for run in group.results for name in run.scores} - set(group.scores):
            warnings.append(
                f"Only some seeds of {group.label} have {listing(sorted(partial))}, so it is reported "
                "without. Add a score with `fastood eval RUN eval.scores=[...]`."
            )
    # From seed to seed, a run's own warning differs only in its counts and its example.
    own = [warning for run in results for warning in run.metrics.warnings]
    warnings += [
        first for first, *_ in partition(own, lambda text: re.sub(r"\d[\d,]* |such as .*", "", text))
    ]
    comparisons = [
        Comparison(groups, base or groups[0], score, paper, population)
        for groups, base in zip(parts, chosen, strict=True)
    ]
    warnings += [warning for each in comparisons for warning in _differing_ood_groups(each)]
    warnings += [warning for each in comparisons for warning in _near_chance(each)]
    return Study(comparisons, warnings)


def _give_score(study: Study, choice: str) -> None:
    wanted, _, score = (part.strip() for part in choice.rpartition("="))  # A label may hold `=` too.
    found = [(each, group) for each in study.comparisons for group in fitting(each.groups, wanted)]
    if not (wanted and found):
        labels = (group.label for each in study.comparisons for group in each.groups)
        raise InputError(f"--score {choice}: no group or folder is {wanted!r}. {suggestion(wanted, labels)}")
    for comparison, group in found:
        if score not in group.scores:
            folder = next(run.run.folder for run in group.results if score not in run.scores)
            raise InputError(
                f"--score {choice}: {folder} has no score {score!r}, only {listing(group.scores)}. "
                "Add it with `fastood eval RUN eval.scores=[...]`."
            )
        comparison.own_scores[group] = score


def _near_chance(comparison: Comparison) -> list[str]:
    """Chance is the share of the commonest class. Beyond twice that, or a fifth of the rest, is not near."""
    if len(comparison.results) < 2:
        return []
    example = comparison.example
    counts = np.unique(example.column("label")[example.members[ID]], return_counts=True)[1]
    chance = counts.max() / counts.sum()
    enough = chance + min(chance, (1 - chance) / 5)
    weak = {group.label: each.mean for group, each in comparison.accuracy.items() if each.mean < enough}
    if not weak:
        return []
    return [
        f"The accuracy of {listing(weak, 4)} is at most {max(weak.values()):.1%}, near the {chance:.1%} of "
        "always naming the commonest class. A comparison of such networks says little of their methods."
    ]


def _ood_groups(results: Sequence[Result]) -> dict[str, list[str]]:
    """The runs share their sets, so a group that one of them names can be taken for all. The first counts."""
    found: dict[str, list[str]] = {}
    for run in results:
        for name, sets in run.metrics.ood_groups.items():
            if sets and set(sets) <= set(run.metrics.novel_sets):
                found.setdefault(name, sets)
    return found


def _differing_ood_groups(comparison: Comparison) -> list[str]:
    return [
        f"The runs differ in the sets of data.ood_groups.{name}. Here it is {listing(sets)} for all of them."
        for name, sets in comparison.ood_groups.items()
        if any(set(run.metrics.ood_groups.get(name, sets)) != set(sets) for run in comparison.results)
    ]


def _different_data(examples: list[Result]) -> str:
    names = dict.fromkeys(name for each in examples for name in each.fingerprints)
    differing = [name for name in names if len({each.fingerprints.get(name) for each in examples}) > 1]
    return (
        f"These runs have different test data (in {listing(differing)}), so they are reported in "
        f"{len(examples)} parts and not compared across them."
    )
