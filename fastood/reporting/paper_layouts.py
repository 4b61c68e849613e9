"""The tables of the two papers, and AUROC by held-out class, as text."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fastood.analysis.grouping import Group
from fastood.analysis.intervals import Figure, auroc
from fastood.analysis.results import Result
from fastood.analysis.study import Comparison
from fastood.metrics.ood import ID, METRICS, SEMANTIC_OOD
from fastood.reporting.layouts import sets_name
from fastood.reporting.summary import angle_cells
from fastood.reporting.table import MISSING, Table, percent, population_text, section, spread_text
from fastood.runs.metrics import SEMANTIC_VS_TRUE, Angles, Pair
from fastood.scores.registry import PLUS_COS

PAPER_METRICS = ("auroc", "aupr_out", "fpr95")
ANGLES_NOTE = (
    "A spread is the standard deviation over images. Angles and spreads are averaged over seeds and sets, "
    "and the separability is computed from those averages."
)
SETS_NOTE = "Each set's figure is the mean over seeds. The ± is the standard deviation across the sets."


def intra_class_tables(comparison: Comparison) -> list[Table]:
    """Tables 1, 3 and 4 of the intra-class mixup paper. Its Table 2 is the accuracy."""
    sets = comparison.paper_sets
    where = sets_name(sets)
    rows = []
    for group in comparison.groups:
        angles = [run.metrics.separability[name] for run in group.results for name in sets]
        rows.append([group.label, *angle_cells(Angles.averaged(angles))])
    header = ["Group", "Known angle ± spread", "Novel angle ± spread", "Separability"]
    title = f"Angular margin in radians, {where} (intra-class mixup, Table 1)"
    found = [Table(title, header, [rows], note=ANGLES_NOTE, key="angles")]
    note = SETS_NOTE if len(sets) > 1 else ""

    sections = []
    for metric in PAPER_METRICS:
        rows = []
        for score in comparison.scores:
            rows.append([score, *(_cell(comparison, group, score, metric) for group in comparison.groups)])
        sections.append(section(METRICS[metric], rows))
    header = ["Metric", "Score", *(group.label for group in comparison.groups)]
    title = f"Each score under each training, {where} (intra-class mixup, Table 3)"
    found.append(Table(title, header, sections, 2, note, "trainings"))

    sections = []
    for score in comparison.scores:
        if score + PLUS_COS in comparison.scores:
            columns = [(name, metric) for metric in PAPER_METRICS for name in (score, score + PLUS_COS)]
            rows = []
            for group in comparison.having(score):
                rows.append([group.label, *(_cell(comparison, group, *column) for column in columns)])
            sections.append(section(score, rows))
    if sections:
        header = ["Score", "Group", *(each for m in PAPER_METRICS for each in (METRICS[m], "with cos"))]
        title = f"Each score alone and plus cos, {where} (intra-class mixup, Table 4)"
        found.append(Table(title, header, sections, 2, note, "plus-cos"))
    return found


def mean_aurocs(comparisons: Sequence[Comparison]) -> dict[str, dict[str, float]]:
    """For Figure 2: by group and score, the mean over seeds, novel sets and known sets, of what all have."""
    means: dict[tuple[str, str], list[float]] = {}
    for each in comparisons:
        for group in each.groups:
            for score in group.scores:
                means.setdefault((group.label, score), []).append(fmean(_by_set(each, group, score, "auroc")))
    found: dict[str, dict[str, float]] = {}
    for (label, score), values in means.items():
        if len(values) == len(comparisons):
            found.setdefault(label, {})[score] = fmean(values)
    return found


def ternary_tables(comparison: Comparison) -> list[Table]:
    """Tables II and III of TernaryMixOE. Its Table I is the accuracy."""

    def table(title: str, key: str, columns: dict[str, Pair]) -> Table:
        sections = []
        for score in comparison.scores:
            rows = []
            for group in comparison.having(score):
                figures = [comparison.figures[group, score, pair] for pair in columns.values()]
                cells = [f"{percent(each['auroc'].mean)} / {percent(each['fpr95'].mean)}" for each in figures]
                rows.append([group.label, *cells])
            sections.append(section(score, rows))
        return Table(title, ["Score", "Group", *columns], sections, 2, key=key)

    found = []
    if levels := comparison.example.metrics.levels:
        columns = {level: (ID, level) for level in levels}
        if len(levels) > 1:
            columns["All"] = ID, SEMANTIC_OOD
        found.append(table("Hierarchical AUROC / FPR95 (TernaryMixOE, Table II)", "levels", columns))
    if SEMANTIC_VS_TRUE in comparison.pairs:
        columns = {"AUROC / FPR95": SEMANTIC_VS_TRUE}
        found.append(table("Semantic vs True OOD (TernaryMixOE, Table III)", "semantic-vs-true", columns))
    return found


def held_out_table(comparison: Comparison) -> Table | None:
    """The class that is hardest to tell from the known ones comes first."""
    example, score = comparison.example, comparison.score
    if not example.metrics.levels or not (groups := comparison.having(score)):
        return None
    labels = example.column("label")
    # As positions within the level, which are the same in every run on this test data.
    classes = {
        (name, level): np.flatnonzero(labels[example.members[level]] == name)
        for level in example.metrics.levels
        for name in np.unique(labels[example.members[level]]).tolist()
    }

    def by_class(run: Result) -> list[float]:
        values = run.column(score)
        known = {ID: values[run.members[ID]]}
        return [auroc(known, {key[1]: values[run.members[key[1]][at]]}).value for key, at in classes.items()]

    aurocs = [np.array([by_class(run) for run in group.results]) for group in groups]  # [seeds, classes]
    rows = [
        [*key, f"{len(members):,}", *(spread_text(Figure(tuple(each[:, at]))) for each in aurocs)]
        for at, (key, members) in enumerate(classes.items())
    ]
    order = np.argsort(np.concatenate(aurocs).mean(0), kind="stable")
    header = ["Class", "Level", "Images", *(group.label for group in groups)]
    return Table(f"AUROC of {score} by held-out class, hardest first", header, [[rows[i] for i in order]], 2)


def _by_set(comparison: Comparison, group: Group, score: str, metric: str) -> list[float]:
    return [comparison.figures[group, score, (ID, name)][metric].mean for name in comparison.paper_sets]


def _cell(comparison: Comparison, group: Group, score: str, metric: str) -> str:
    return population_text(_by_set(comparison, group, score, metric)) if score in group.scores else MISSING
