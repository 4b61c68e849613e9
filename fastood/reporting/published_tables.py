"""Our figures beside a paper's."""

from collections.abc import Sequence

import numpy as np

from fastood.evaluation.metrics import ID
from fastood.reporting.layouts import MISSING, Table, pair_name, range_text, section, spread_text
from fastood.studies.published import ACCURACY, AUROC, METHODS, Published
from fastood.studies.study import MEAN, Comparison, Figure


def beside_published(comparison: Comparison) -> list[Table]:
    groups = {group: METHODS.index(group.results[0].recipe.method.name) for group in comparison.groups}
    header = ["Method", "Published", "Ours", "95% interval", f"Difference from {comparison.baseline.label}"]
    rows = [
        [group.label, _text(ACCURACY[at]), *_ours(comparison.accuracy[group])] for group, at in groups.items()
    ]
    found = [Table("Accuracy on CIFAR-10", header, [rows])]
    pairs = dict.fromkeys([*((ID, name) for name in comparison.example.novel_sets), comparison.headline])
    for score in (score for score in AUROC if score in comparison.scores and comparison.figures):
        sections = []
        for pair in pairs:
            sets = comparison.averaged if pair == MEAN else [pair[1]]
            rows = [
                [
                    group.label,
                    _published(score, sets, at),
                    *_ours(comparison.figures[group, score, pair]["auroc"]),
                ]
                for group, at in groups.items()
                if score in group.scores
            ]
            sections.append(section(pair_name(pair), rows))
        title = f"AUROC of {score}; the mean is over {', '.join(comparison.averaged)}"
        found.append(Table(title, ["Novel set", *header], sections, 2))
    return found


def _text(figure: Published) -> str:
    return f"{figure[0]:.2f} ± {figure[1]:.2f}" if figure else MISSING


def _published(score: str, sets: Sequence[str], method: int) -> str:
    figures = [AUROC[score][name][method] if name in AUROC[score] else None for name in sets]
    if len(figures) == 1:
        return _text(figures[0])
    return f"{np.mean([each[0] for each in figures if each]):.2f}" if all(figures) else MISSING


def _ours(figure: Figure) -> list[str]:
    assert figure.interval is not None
    gap = figure.difference
    against = f"{100 * gap.centre:+.2f} {range_text(gap, '+')} {gap.verdict}" if gap else ""
    return [spread_text(figure), range_text(figure.interval), against]
