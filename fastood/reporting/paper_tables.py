"""Tables to put in a paper: methods or scores by rows, sets by columns, and the best in bold."""

from collections.abc import Callable, Mapping, Sequence

from fastood.analysis.grouping import IMPORTED, Group
from fastood.analysis.intervals import Figure
from fastood.analysis.study import MEAN, Comparison, Study
from fastood.metrics.ood import ID
from fastood.reporting.layouts import headline_name, ood_groups_note
from fastood.reporting.table import MISSING, Best, Table, section, spread_text
from fastood.runs.metrics import Pair

Choice = Callable[[list[float]], float]
# One above the other: side by side, the sixteen columns of a usual benchmark would be too small to read.
PANELS: dict[str, tuple[str, Choice]] = {"auroc": ("AUROC ↑", max), "fpr95": ("FPR95 ↓", min)}
SPLIT_NAMES = ("train", "val", "validation", "test", "all", "photos")


def main_table(study: Study) -> Table | None:
    """Each method beside its own score, and the benchmarks side by side. None where that adds nothing."""
    parts = [each for each in study.comparisons if each.figures]
    if len(parts) < 2 and not any(each.own_scores for each in parts):
        return None
    # By a method's label and its score: its group on each benchmark that has one.
    rows: dict[tuple[str, str], dict[Comparison, Group]] = {}
    for part in parts:
        for group in part.groups:
            if part.score_of(group) in group.scores:
                rows.setdefault((group.label, part.score_of(group)), {})[part] = group
    names = _benchmark_names(study, parts)

    def figures(part: Comparison, pair: Pair | None, metric: str) -> list[Figure | None]:
        """With no `pair`, the accuracy."""
        found: list[Figure | None] = []
        for (_, score), groups in rows.items():
            if part not in groups:
                found.append(None)
            else:
                found.append(
                    part.figures[groups[part], score, pair][metric] if pair else part.accuracy[groups[part]]
                )
        return found

    columns: list[tuple[str, Comparison, Pair | None]] = []
    for part in parts:
        pairs = _columns(part) if len(parts) == 1 else _summary_columns(part)
        prefix = f"{names[part]}: " if len(parts) > 1 else ""
        columns += [(prefix + name, part, pair) for name, pair in (*pairs, ("Accuracy", None))]
    panels = []
    for metric, (title, best) in PANELS.items():
        cells = [
            _column(figures(part, pair, metric), best) if pair or metric == "auroc" else [""] * len(rows)
            for _, part, pair in columns
        ]
        panels.append(section(title, [[*row, *own] for row, *own in zip(rows, *cells, strict=True)]))
    groups = [group for own in rows.values() for group in own.values()]
    notes = [_figures_note(parts[0], groups, len(rows))]
    for part in parts:
        if means := _means_note(part):
            notes.append(f"On {names[part]}: {means}" if len(parts) > 1 else means)
    return Table(
        "OOD detection by method, each with its own score",
        ["Metric", "Method", "Score", *(name for name, _, _ in columns)],
        panels,
        labels=3,
        note=" ".join([*notes, "Accuracy is on the known classes."]),
        key="main",
        panels=True,
    )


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


def _summary_columns(comparison: Comparison) -> list[tuple[str, Pair]]:
    if comparison.ood_groups:
        return [(name, (ID, name)) for name in comparison.ood_groups]
    return [("Mean" if comparison.headline == MEAN else comparison.averaged[0], comparison.headline)]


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


def _column(figures: Sequence[Figure | None], best: Choice) -> list[str]:
    """Means that print alike are equally good."""
    cells = [spread_text(figure) for figure in figures]
    means = {cell: float(cell.split()[0]) for cell in cells if cell != MISSING}
    top = best(list(means.values())) if len(cells) - cells.count(MISSING) > 1 else None
    return [Best(cell) if cell in means and means[cell] == top else cell for cell in cells]


def _note(comparison: Comparison, groups: Sequence[Group], rows: int) -> str:
    return f"{_figures_note(comparison, groups, rows)} {_means_note(comparison)}".strip()


def _figures_note(comparison: Comparison, groups: Sequence[Group], rows: int) -> str:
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
    return " ".join(sentences)


def _means_note(comparison: Comparison) -> str:
    if comparison.ood_groups:
        return ood_groups_note(comparison)
    return f"Mean is the unweighted {headline_name(comparison)}." if _has_mean(comparison) else ""
