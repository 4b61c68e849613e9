"""Tables to put in a paper: methods or scores by rows, sets by columns, and the best in bold."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastood.analysis.grouping import IMPORTED, Group
from fastood.analysis.study import MEAN, Comparison, Study
from fastood.metrics.ood import ID
from fastood.reporting.layouts import headline_name, ood_groups_note
from fastood.reporting.table import MISSING, Best, Table, section, spread_text
from fastood.runs.metrics import Pair

Choice = Callable[[list[float]], float]
# One above the other: side by side, the sixteen columns of a usual benchmark would be too small to read.
PANELS: dict[str, tuple[str, Choice]] = {"auroc": ("AUROC ↑", max), "fpr95": ("FPR95 ↓", min)}
Column = tuple[str, Comparison, Pair | None]  # With no pair, it holds the accuracy.
ACCURACY_NOTE = "Accuracy is on the known classes."
SPLIT_NAMES = ("train", "val", "validation", "test", "all", "photos")


class Line(NamedTuple):
    labels: tuple[str, ...]
    score: str
    groups: dict[Comparison, Group]  # On each benchmark that has one.


def main_table(study: Study) -> Table | None:
    """Each method beside its own score, and the benchmarks side by side. None where that adds nothing."""
    parts = [each for each in study.comparisons if each.figures]
    if len(parts) < 2 and not any(each.own_scores for each in parts):
        return None
    several, names = len(parts) > 1, _benchmark_names(study, parts)
    lines: dict[tuple[str, str], Line] = {}
    columns: list[Column] = []
    notes = []
    for part in parts:
        for group in part.groups:
            if (score := part.own_scores.get(group, part.score)) in group.scores:
                labels = group.label, score
                lines.setdefault(labels, Line(labels, score, {})).groups[part] = group
        prefix = f"{names[part]}: " if several else ""
        pairs = _summary_pairs(part) if several else _pairs(part)
        columns += [(prefix + name, part, pair) for name, pair in (*pairs, ("Accuracy", None))]
        if means := _means_note(part):
            notes.append(f"On {names[part]}: {means}" if several else means)
    title = "OOD detection by method, each with its own score"
    return _table(title, "main", ["Method", "Score"], list(lines.values()), columns, [*notes, ACCURACY_NOTE])


def _benchmark_names(study: Study, parts: Sequence[Comparison]) -> dict[Comparison, str]:
    """By the known images' file or, where that only says which split it is, by its folder."""
    names = {}
    for part in parts:
        data = part.example.recipe.data
        file = data.test or data.train
        assert file is not None
        names[part] = file.parent.name if file.stem in SPLIT_NAMES else file.stem
    if len(set(names.values())) < len(parts):
        return {part: f"{name} ({study.comparisons.index(part) + 1})" for part, name in names.items()}
    return names


def _summary_pairs(comparison: Comparison) -> list[tuple[str, Pair]]:
    if comparison.ood_groups:
        return [(name, (ID, name)) for name in comparison.ood_groups]
    return [("Mean" if comparison.headline == MEAN else comparison.averaged[0], comparison.headline)]


def paper_tables(study: Study, comparison: Comparison) -> list[Table]:
    """One of the methods, for the leading score; then one of the scores for each method that has several."""
    if not comparison.figures:
        return []
    several = len(study.comparisons) > 1
    part = f", on test data {study.comparisons.index(comparison) + 1}" if several else ""
    columns: list[Column] = [(name, comparison, pair) for name, pair in _pairs(comparison)]
    means, found = _means_note(comparison), []
    for group in comparison.groups:
        if len(group.scores) > 1:
            subject = "" if group.label == IMPORTED else f" of {group.label},"
            title = f"OOD detection{subject} by score{part}"
            lines = [Line((score,), score, {comparison: group}) for score in group.scores]
            accuracy = f"Accuracy on the known classes is {spread_text(comparison.accuracy[group])}."
            notes = [means, _tuned_note(group), accuracy]
            found.append(_table(title, "scores", ["Score"], lines, columns, notes))
    if len(comparison.groups) > 1 or not found:
        score = comparison.score
        title = f"OOD detection with the score {score}, by method{part}"
        lines = [Line((group.label,), score, {comparison: group}) for group in comparison.having(score)]
        columns.append(("Accuracy", comparison, None))
        found.insert(0, _table(title, "methods", ["Method"], lines, columns, [means, ACCURACY_NOTE]))
    return found


def _table(
    title: str, key: str, labels: list[str], lines: list[Line], columns: list[Column], notes: list[str]
) -> Table:
    """`labels` are the headings of the lines' labels. Empty notes are left out."""
    panels = []
    for metric, (panel, best) in PANELS.items():
        cells = [_cells(lines, column, metric, best) for column in columns]
        rows = [[*line.labels, *own] for line, *own in zip(lines, *cells, strict=True)]
        panels.append(section(panel, rows))
    header = ["Metric", *labels, *(name for name, _, _ in columns)]
    note = " ".join(filter(None, [_figures_note(lines, columns[0][1].population), *notes]))
    return Table(title, header, panels, 1 + len(labels), note, key, panels=True)


def _pairs(comparison: Comparison) -> list[tuple[str, Pair]]:
    """Each group of sets follows its members. Without groups, the mean over the sets comes last."""
    names = [each for name, sets in comparison.ood_groups.items() for each in (*sets, name)]
    found = [
        (f"{name} (mean)" if name in comparison.ood_groups else name, (ID, name))
        for name in dict.fromkeys([*names, *comparison.example.metrics.novel_sets])
    ]
    return [*found, ("Mean", MEAN)] if _has_mean(comparison) else found


def _has_mean(comparison: Comparison) -> bool:
    return comparison.headline == MEAN and not comparison.ood_groups


def _cells(lines: list[Line], column: Column, metric: str, best: Choice) -> list[str]:
    """Means that print alike are equally good. The accuracy stands in the first panel only."""
    _, part, pair = column
    if not pair and metric != "auroc":
        return [""] * len(lines)
    cells = [MISSING] * len(lines)
    for at, line in enumerate(lines):
        if group := line.groups.get(part):
            figure = part.figures[group, line.score, pair][metric] if pair else part.accuracy[group]
            cells[at] = spread_text(figure)
    means = {cell: float(cell.split()[0]) for cell in cells if cell != MISSING}
    top = best(list(means.values())) if len(cells) - cells.count(MISSING) > 1 else None
    return [Best(cell) if cell in means and means[cell] == top else cell for cell in cells]


def _figures_note(lines: list[Line], population: bool) -> str:
    groups = {group for line in lines for group in line.groups.values()}
    fewest, most = (pick(len(group.results) for group in groups) for pick in (min, max))
    count = str(most) if fewest == most else f"{fewest} to {most}"
    kind = "population" if population else "sample"
    if most > 1:
        sentences = [f"In percent: the mean ± the {kind} standard deviation over {count} seeds."]
    else:
        sentences = [f"In percent, from one network{' each' if len(groups) > 1 else ''}."]
    if len(lines) > 1:
        sentences.append("The best in each column is in bold.")
    sentences.append("FPR95 is the share of known images flagged when 95% of the novel ones are.")
    return " ".join(sentences)


def _tuned_note(group: Group) -> str:
    chosen = {score for run in group.results for score, each in run.metrics.tuned.items() if each.settings}
    tuned = [score for score in group.scores if score in chosen]
    return f"The settings of {', '.join(tuned)} were chosen on validation data." if tuned else ""


def _means_note(comparison: Comparison) -> str:
    if comparison.ood_groups:
        return ood_groups_note(comparison)
    return f"Mean is the unweighted {headline_name(comparison)}." if _has_mean(comparison) else ""
