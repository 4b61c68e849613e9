"""The tables of the two papers, and AUROC by held-out class, for the page."""

import numpy as np

from fastood.evaluation.metrics import ID, METRICS, SEMANTIC_OOD
from fastood.reporting.layouts import MISSING, Table, headline_name, section, spread_text
from fastood.scores.registry import PLUS_COS
from fastood.studies.grouping import Group
from fastood.studies.intervals import auroc
from fastood.studies.results import SEMANTIC_VS_TRUE, Pair, Result
from fastood.studies.study import Comparison, Figure

PAPER_METRICS = ("auroc", "aupr_out", "fpr95")


def intra_class_tables(comparison: Comparison) -> list[Table]:
    """Tables 1, 3 and 4 of the intra-class mixup paper. Its Table 2 is the accuracy."""
    where, pair = headline_name(comparison), comparison.headline
    rows = [[group.label, *_angles(group, comparison.averaged)] for group in comparison.groups]
    header = ["Group", "Known angle ± spread", "Novel angle ± spread", "Separability"]
    found = [Table(f"Angular margin in radians, {where} (Table 1)", header, [rows])]

    sections = [
        section(
            METRICS[metric],
            [
                [score, *(_cell(comparison, group, score, pair, metric) for group in comparison.groups)]
                for score in comparison.scores
            ],
        )
        for metric in PAPER_METRICS
    ]
    header = ["Metric", "Score", *(group.label for group in comparison.groups)]
    found.append(Table(f"Each score under each training, {where} (Table 3)", header, sections, 2))

    sections = [
        section(
            score,
            [
                [
                    group.label,
                    *(
                        _cell(comparison, group, name, pair, metric)
                        for metric in PAPER_METRICS
                        for name in (score, score + PLUS_COS)
                    ),
                ]
                for group in comparison.having(score)
            ],
        )
        for score in comparison.scores
        if score + PLUS_COS in comparison.scores
    ]
    if sections:
        header = ["Score", "Group", *(each for m in PAPER_METRICS for each in (METRICS[m], "with cos"))]
        found.append(Table(f"Each score alone and plus cos, {where} (Table 4)", header, sections, 2))
    return found


def ternary_tables(comparison: Comparison) -> list[Table]:
    """Tables II and III of TernaryMixOE. Its Table I is the accuracy."""

    def table(title: str, columns: dict[str, Pair]) -> Table:
        sections = [
            section(
                score,
                [
                    [group.label, *(_auroc_and_fpr(comparison, group, score, p) for p in columns.values())]
                    for group in comparison.having(score)
                ],
            )
            for score in comparison.scores
        ]
        return Table(title, ["Score", "Group", *columns], sections, 2)

    found = []
    if levels := comparison.example.levels:
        columns = {level: (ID, level) for level in levels} | {"All": (ID, SEMANTIC_OOD)}
        found.append(table("Hierarchical AUROC / FPR95 (Table II)", columns))
    if SEMANTIC_VS_TRUE in comparison.pairs:
        found.append(table("Semantic vs True OOD (Table III)", {"AUROC / FPR95": SEMANTIC_VS_TRUE}))
    return found


def held_out_table(comparison: Comparison) -> Table | None:
    """The class that is hardest to tell from the known ones comes first."""
    example, score = comparison.example, comparison.score
    if not example.levels or not (groups := comparison.having(score)):
        return None
    labels = example.column("label")
    # As positions within the level, which are the same in every run on this test data.
    classes = {
        (name, level): np.flatnonzero(labels[example.members[level]] == name)
        for level in example.levels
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


def _cell(comparison: Comparison, group: Group, score: str, pair: Pair, metric: str) -> str:
    figures = comparison.figures.get((group, score, pair))
    return spread_text(figures[metric]) if figures else MISSING


def _auroc_and_fpr(comparison: Comparison, group: Group, score: str, pair: Pair) -> str:
    figures = comparison.figures[group, score, pair]
    return f"{100 * figures['auroc'].mean:.2f} / {100 * figures['fpr95'].mean:.2f}"


def _angles(group: Group, sets: list[str]) -> list[str]:
    def over_sets(key: str) -> Figure:
        runs = [[run.metrics["separability"][name][key] for name in sets] for run in group.results]
        return Figure(tuple(np.array(runs, float).mean(1)))  # None, where nothing varies, becomes NaN.

    cells = [f"{over_sets(f'mean_{s}').mean:.3f} ± {over_sets(f'std_{s}').mean:.3f}" for s in ("in", "out")]
    separability = over_sets("separability")
    return [*cells, MISSING if np.isnan(separability.mean) else spread_text(separability, 1, 3)]
