"""Our figures beside a paper's, for the runs that are of one of its studies."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastood.evaluation.metrics import ID, METRICS
from fastood.reporting.layouts import MISSING, Table, range_text, section, sets_name, spread_text
from fastood.studies import intra_class_figures, ternary_figures
from fastood.studies.grouping import Group, partition
from fastood.studies.intra_class_figures import Published
from fastood.studies.published import PaperStudy, departure_warning
from fastood.studies.study import Comparison, Figure, Study


def beside_published(study: Study, every_score: bool = True) -> list[Table | str]:
    found: list[Table | str] = []
    for paper, splits in _by_paper(study):
        recipes = [run.recipe for each in splits for group in _groups(paper, each) for run in group.results]
        if paper.intra_class:
            found += _intra_class(paper, splits[0], every_score)
        else:
            found += _ternary(paper, splits)
        if warning := departure_warning(paper, recipes):
            found.append(f"Warning: {warning}")
    return found


def _by_paper(study: Study) -> Iterator[tuple[PaperStudy, list[Comparison]]]:
    """The splits of one study go together, since its published figures are means over them."""

    def alike(comparison: Comparison) -> tuple[object, ...]:
        run = comparison.example
        return comparison.paper, frozenset((name, run.fingerprints[name]) for name in run.true_sets)

    known = [each for each in study.comparisons if each.paper and _groups(each.paper, each)]
    for parts in partition(known, alike):
        paper = parts[0].paper
        assert paper is not None
        if len({paper.split_of(each.example.recipe) for each in parts}) == len(parts) and _shared(
            paper, parts
        ):
            yield paper, parts
        else:
            yield from ((paper, [each]) for each in parts)


def _groups(paper: PaperStudy, comparison: Comparison) -> list[Group]:
    first = {group: group.results[0] for group in comparison.groups}
    return [group for group, run in first.items() if paper.has(run.recipe) and not run.imported]


def _method(group: Group) -> str:
    return group.results[0].recipe.method.name


def _intra_class(paper: PaperStudy, comparison: Comparison, every_score: bool) -> Iterator[Table | str]:
    groups = {
        group: intra_class_figures.METHODS.index(_method(group)) for group in _groups(paper, comparison)
    }
    header = ["Method", "Published", "Ours", "95% interval", f"Difference from {comparison.baseline.label}"]
    width = len(header) - (len(comparison.groups) == 1)
    accuracy, aurocs = intra_class_figures.ACCURACY[paper.name], intra_class_figures.AUROC[paper.name]
    rows = [
        [group.label, _text(accuracy[at]), *_ours(comparison.accuracy[group])] for group, at in groups.items()
    ]
    title = f"Accuracy on {paper.title}, beside the intra-class mixup paper's"
    yield Table(title, header[:width], [[row[:width] for row in rows]])

    lines = [(name, [name]) for name in comparison.example.novel_sets]
    if len(comparison.paper_sets) > 1:
        lines.append(("mean over sets", comparison.paper_sets))
    for score in aurocs if comparison.figures else ():
        having = [group for group in groups if score in group.scores]
        if not having or not (every_score or score == comparison.score):
            continue
        sections = []
        for name, sets in lines:
            ours = {group: comparison.figures[group, score, (ID, sets[0])]["auroc"] for group in having}
            if len(sets) > 1:
                ours = comparison.mean_auroc(score, sets)
            rows = [
                [group.label, _published(aurocs[score], sets, groups[group]), *_ours(ours[group])][:width]
                for group in having
            ]
            sections.append(section(name, rows))
        mean = (
            f"; the {sets_name(comparison.paper_sets)} comes last" if len(comparison.paper_sets) > 1 else ""
        )
        title = f"AUROC of {score} with {paper.title} known, beside the paper's{mean}"
        yield Table(title, ["Novel set", *header[:width]], sections, 2)
    yield from intra_class_figures.NOTES


def _text(figure: Published) -> str:
    return f"{figure[0]:.2f} ± {figure[1]:.2f}" if figure else MISSING


def _published(by_set: dict[str, Sequence[Published]], sets: Sequence[str], method: int) -> str:
    figures = [by_set[name][method] if name in by_set else None for name in sets]
    if len(figures) == 1:
        return _text(figures[0])
    return f"{np.mean([each[0] for each in figures if each]):.2f}" if all(figures) else MISSING


def _ours(figure: Figure) -> list[str]:
    assert figure.interval is not None
    gap = figure.difference
    against = f"{100 * gap.centre:+.2f} {range_text(gap, '+')} {gap.verdict}" if gap else ""
    return [spread_text(figure), range_text(figure.interval), against]


def _shared(paper: PaperStudy, splits: Sequence[Comparison]) -> list[dict[Comparison, Group]]:
    """For each label that every split has, its group in each."""
    labelled = {each: {group.label: group for group in _groups(paper, each)} for each in splits}
    return [
        {each: groups[label] for each, groups in labelled.items()}
        for label in labelled[splits[0]]
        if all(label in groups for groups in labelled.values())
    ]


def _ternary(paper: PaperStudy, splits: Sequence[Comparison]) -> Iterator[Table | str]:
    methods = {groups[splits[0]]: groups for groups in _shared(paper, splits)}
    # The settings in a label would only widen the table, where each method is there once.
    once = len(set(map(_method, methods))) == len(methods)
    names = {first: _method(first) if once else first.label for first in methods}
    accuracy, columns = ternary_figures.ACCURACY[paper.name], ternary_figures.COLUMNS[paper.name]
    rows = [
        [
            names[first],
            f"{accuracy[_method(first)]:.2f}",
            _over_splits({group: each.accuracy[group] for each, group in groups.items()}),
        ]
        for first, groups in methods.items()
    ]
    title = f"Accuracy on {paper.title}, beside the TernaryMixOE paper's Table I"
    yield Table(title, ["Method", "Published", "Ours"], [rows])

    for metric, published in ternary_figures.DETECTION[paper.name].items():
        sections = []
        for first, groups in methods.items():
            for (method, score), theirs in published.items():
                if method != _method(first) or any(score not in group.scores for group in groups.values()):
                    continue
                ours = [
                    _over_splits({g: each.figures[g, score, pair][metric] for each, g in groups.items()})
                    if all(pair in each.pairs for each in splits)
                    else MISSING
                    for pair in columns.values()
                ]
                lines = [["published", *(f"{each:.2f}" for each in theirs)], ["ours", *ours]]
                sections.append(section(f"{names[first]} / {score}", lines))
        if sections:
            title = f"{METRICS[metric]} on {paper.title}, beside the paper's Tables II and III"
            yield Table(title, ["Method / score", "Source", *columns], sections, 2)

    notes = [ternary_figures.NOTES[paper.name]]
    if len(paper.folders) > 1:
        notes.append(
            f"The paper's figures are means over {len(paper.folders)} splits, and ours over {len(splits)}. "
            "A ± is the standard deviation of that mean over seeds."
        )
    pooled = list(paper.shipped(paper.folders[0]).data.ood)
    if (sets := splits[0].example.true_sets) and set(sets) != set(pooled):
        notes.append(f"True OOD is {', '.join(sets)} here, and {', '.join(pooled)} in the paper.")
    yield " ".join(notes)


def _over_splits(figures: dict[Group, Figure]) -> str:
    """There is a deviation only where each split has the same seeds."""
    if len({tuple(group.seeds) for group in figures}) > 1:
        return f"{100 * np.mean([each.mean for each in figures.values()]):.2f}"
    return spread_text(Figure(tuple(np.mean([each.values for each in figures.values()], 0))))
