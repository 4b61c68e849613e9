"""Tables to put in a paper: methods or scores by rows, sets by columns, and the best in bold."""

from collections.abc import Callable, Mapping, Sequence

from fastood.evaluation.metrics import ID
from fastood.reporting.layouts import headline_name, ood_groups_note
from fastood.reporting.table import Best, Table, section, spread_text
from fastood.runs.metrics import Pair
from fastood.studies.grouping import IMPORTED, Group
from fastood.studies.intervals import Figure
from fastood.studies.study import MEAN, Comparison, Study

Choice = Callable[[list[float]], float]
# One above the other: side by side, the sixteen columns of a usual benchmark would be too small to read.
PANELS: dict[str, tuple[str, Choice]] = {"auroc": ("AUROC ↑", max), "fpr95": ("FPR95 ↓", min)}


def paper_tables(study: Study, comparison: Comparison) -> list[Table]:
    """One of the methods, for the leading score; then one of the scores for each method that has several."""
    if not comparison.figures:
        return []
    several = len(study.comparisons) > 1
    part = f", on test data {study.comparisons.index(comparison) + 1}" if several else ""
    found = [_scores(comparison, group, part) for group in comparison.groups if len(group.scores) > 1]
    if len(comparison.groups) > 1 or not found:
        found.insert(0, _methods(comparison, part))
    return found


def _methods(comparison: Comparison, part: str) -> Table:
    groups = comparison.having(comparison.score)
    aurocs, rates = _panels(comparison, {group.label: (group, comparison.score) for group in groups})
    accuracy = _column([comparison.accuracy[group] for group in groups], max)
    return Table(
        f"OOD detection with the score {comparison.score}, by method{part}",
        ["Metric", "Method", *(name for name, _ in _columns(comparison)), "Accuracy"],
        [[[*row, cell] for row, cell in zip(aurocs, accuracy, strict=True)], [[*row, ""] for row in rates]],
        labels=2,
        note=f"{_note(comparison, groups, len(groups))} Accuracy is on the known classes.",
        key="methods",
        panels=True,
    )


def _scores(comparison: Comparison, group: Group, part: str) -> Table:
    note = _note(comparison, [group], len(group.scores))
    chosen = {score for run in group.results for score, each in run.metrics.tuned.items() if each.settings}
    if tuned := [score for score in group.scores if score in chosen]:
        note += f" The settings of {', '.join(tuned)} were chosen on validation data."
    subject = "" if group.label == IMPORTED else f" of {group.label},"
    return Table(
        f"OOD detection{subject} by score{part}",
        ["Metric", "Score", *(name for name, _ in _columns(comparison))],
        _panels(comparison, {score: (group, score) for score in group.scores}),
        labels=2,
        note=f"{note} Accuracy on the known classes is {spread_text(comparison.accuracy[group])}.",
        key="scores",
        panels=True,
    )


def _columns(comparison: Comparison) -> list[tuple[str, Pair]]:
    """Each group of sets follows its members. Without groups, the mean over the sets comes last."""
    names = [each for name, sets in comparison.ood_groups.items() for each in (*sets, name)]
    found = [
        (f"{name} (mean)" if name in comparison.ood_groups else name, (ID, name))
        for name in dict.fromkeys([*names, *comparison.example.metrics.novel_sets])
    ]
    return [*found, ("Mean", MEAN)] if _has_mean(comparison) else found


def _has_mean(comparison: Comparison) -> bool:
    return comparison.headline == MEAN and not comparison.ood_groups


def _panels(comparison: Comparison, rows: Mapping[str, tuple[Group, str]]) -> list[list[list[str]]]:
    found = []
    for metric, (title, best) in PANELS.items():
        columns = [
            _column([comparison.figures[group, score, pair][metric] for group, score in rows.values()], best)
            for _, pair in _columns(comparison)
        ]
        found.append(section(title, list(zip(rows, *columns, strict=True))))
    return found


def _column(figures: Sequence[Figure], best: Choice) -> list[str]:
    """Means that print alike are equally good."""
    cells = [spread_text(figure) for figure in figures]
    means = [float(cell.split()[0]) for cell in cells]
    top = best(means) if len(cells) > 1 else None
    return [Best(cell) if mean == top else cell for cell, mean in zip(cells, means, strict=True)]


def _note(comparison: Comparison, groups: Sequence[Group], rows: int) -> str:
    fewest, most = (pick(len(group.results) for group in groups) for pick in (min, max))
    count = str(most) if fewest == most else f"{fewest} to {most}"
    kind = "population" if comparison.population else "sample"
    if most > 1:
        sentences = [f"In percent: the mean ± the {kind} standard deviation over {count} seeds."]
    else:
        sentences = [f"In percent, from one network{' each' if len(groups) > 1 else ''}."]
    if rows > 1:
        sentences.append("The best in each column is in bold.")
    sentences.append("FPR95 is the share of known images flagged when 95% of the novel ones are.")
    if _has_mean(comparison):
        sentences.append(f"Mean is the unweighted {headline_name(comparison)}.")
    if comparison.ood_groups:
        sentences.append(ood_groups_note(comparison))
    return " ".join(sentences)
