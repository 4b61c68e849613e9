"""Which plots a study has, for its page and as files for a paper. Call them within `plots.styled`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fastood.analysis.curves import curves_of
from fastood.analysis.grouping import Group
from fastood.analysis.intervals import Figure
from fastood.analysis.reproduction import reproductions
from fastood.analysis.results import Result
from fastood.analysis.study import Comparison, Study
from fastood.reporting import paper_layouts, plots
from fastood.reporting.claim_plots import study_plot
from fastood.reporting.layouts import headline_name, pair_name
from fastood.system.files import write_bytes

MAX_NAME = 60


class Plot(NamedTuple):
    name: str  # For its file.
    caption: str
    content: bytes


def write_figures(study: Study, folder: Path) -> int:
    """Returns how many."""
    names: set[str] = set()
    with plots.styled(for_paper=True):
        for plot in _every_plot(study):
            # LaTeX takes only the plainest of file names.
            name = stem = re.sub(r"[^a-z0-9]+", "-", plot.name.lower())[:MAX_NAME].strip("-")
            name += f"-{len(names)}" if stem in names else ""
            names.add(name)
            write_bytes(folder / f"{name}.pdf", plot.content)
    return len(names)


def headlines(comparison: Comparison) -> dict[Group, Figure]:
    if not comparison.figures:
        return comparison.accuracy
    score, pair = comparison.score, comparison.headline
    return {group: comparison.figures[group, score, pair]["auroc"] for group in comparison.having(score)}


def forests(comparison: Comparison) -> Iterator[Plot]:
    """Several groups are set against each other. A lone one is shown by set and by score."""
    score, first = comparison.score, comparison.groups[0]
    if len(comparison.groups) == 1:
        figures, colour = comparison.figures, plots.COLOURS[0]
        pairs = [*comparison.group_pairs, *comparison.distinct_pairs]
        rows = {pair_name(p): (figures[first, score, p]["auroc"], colour) for p in pairs}
        caption = f"By novel set, for {score}, with 95% intervals"
        yield Plot("auroc by set", caption, plots.forest(rows, "AUROC, %"))
        rows = {s: (figures[first, s, comparison.headline]["auroc"], colour) for s in comparison.scores}
        yield Plot("auroc by score", f"By score, {headline_name(comparison)}", plots.forest(rows, "AUROC, %"))
        return
    styles = plots.line_styles(comparison)
    rows = {group.label: (figure, styles[group.label][0]) for group, figure in headlines(comparison).items()}
    ticks = "; a tick is one seed" if any(len(group.results) > 1 for group in comparison.groups) else ""
    yield Plot("auroc", f"Mean and 95% interval{ticks}", plots.forest(rows, f"AUROC of {score}, %"))
    if comparison.baseline.label in rows:
        caption = f"Paired difference from {comparison.baseline.label}; a hollow dot is within noise"
        yield Plot("difference", caption, plots.forest(rows, "Difference in AUROC, points", True))


def curves(comparison: Comparison) -> Iterator[Plot]:
    metrics = {"accuracy": ("Accuracy, %", comparison.accuracy)}
    if comparison.figures:
        metrics = {"auroc": (f"AUROC of {comparison.score}, %", headlines(comparison)), **metrics}
    for metric, (axis, figures) in metrics.items():
        for each in curves_of(list(figures)):
            if metric == "auroc" or not each.key.startswith("eval."):
                caption = f"Against {each.key}, with 95% intervals"
                yield Plot(f"{metric} against {each.key}", caption, plots.curves(each, figures, axis))


def rocs(comparison: Comparison) -> Iterator[Plot]:
    runs = (run for group in comparison.having(comparison.score) for run in group.results)
    scores = {run: run.column(comparison.score) for run in runs}
    for pair in comparison.distinct_pairs:
        yield Plot(f"roc {pair_name(pair)}", pair_name(pair), plots.roc(comparison, pair, scores))


def score_means(comparisons: list[Comparison]) -> tuple[dict[str, str], bytes] | None:
    """With each group's colour."""
    means, styles = paper_layouts.mean_aurocs(comparisons), plots.line_styles(comparisons[0])
    colours = {label: styles[label][0] for label in means}
    return (colours, plots.score_means(means, colours)) if means else None


def histograms(result: Result) -> Iterator[Plot]:
    """One for each gate, in the order that an image meets them."""
    detector = result.metrics.detector
    cuts, score = detector.thresholds, detector.score
    if detector.domain_score == score:
        gates = [("Both gates", score, {"domain": cuts.domain, "upper": cuts.upper})]
    else:
        gates = [
            ("First gate: the same sort of thing?", detector.domain_score, {"domain": cuts.domain}),
            ("Second gate: a known class?", score, {"upper": cuts.upper}),
        ]
    for caption, name, thresholds in gates:
        lines = {label: cut for label, cut in thresholds.items() if cut is not None}
        yield Plot(name, caption, plots.histograms(result, name, lines))


def _every_plot(study: Study) -> Iterator[Plot]:
    for part, comparison in enumerate(study.comparisons, 1):
        for plot in _plots_of(comparison):
            yield plot._replace(name=f"part {part} {plot.name}") if study.comparisons[1:] else plot
    for found in reproductions(study):
        if found.evidence():
            yield Plot(f"claims {found.study.name}", "", study_plot(found, "pdf"))


def _plots_of(comparison: Comparison) -> Iterator[Plot]:
    yield from curves(comparison)
    if comparison.figures:
        yield from (*forests(comparison), *rocs(comparison))
        if means := score_means([comparison]):
            yield Plot("scores", "", means[1])
    for group in comparison.groups:
        for plot in histograms(group.results[0]):
            yield plot._replace(name=f"histogram {plot.name} {group.label}")
        yield Plot(f"margins {group.label}", "", plots.margins(group.results[0]))
