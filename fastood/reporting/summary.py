"""A run in short, from its metrics.json alone. Commands end by printing this."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fastood.data.settings import LEVEL
from fastood.metrics.ood import ID, METRICS, repeated_pools
from fastood.metrics.thresholds import KNOWN, SEMANTIC_OOD, TRUE_OOD
from fastood.reporting.expectations import (
    classes_table,
    copies_left_out,
    doubts,
    expectations,
    forecast_table,
    headline,
)
from fastood.reporting.findings import advice
from fastood.reporting.table import MISSING, Block, Table, percent, share
from fastood.reporting.terminal import print_blocks
from fastood.runs.metrics import Angles, Metrics, Pair

FEW_CLASSES = 10  # What fits a terminal.
NO_NOVEL_SET = "There is no novel set, so no OOD figures. Add data.holdout or data.ood."
HELD_OUT = f"For held-out classes only {SEMANTIC_OOD} counts as right, though {TRUE_OOD} stops an image too."
NEAR_SETS = (
    f"For data.ood only {TRUE_OOD} counts as right, though a set that is near the known classes may fairly "
    "be called a new kind."
)


def print_metrics(content: Mapping[str, Any], run: Path) -> None:
    """`content` is what `fit` returns."""
    metrics = Metrics.of(content)
    print_blocks([*_score_blocks(metrics), *_detector_blocks(metrics, run)])


def print_detector(content: Mapping[str, Any], run: Path) -> None:
    print_blocks(_detector_blocks(Metrics.of(content), run))


def comparison_name(pair: Pair) -> str:
    return pair[1] if pair[0] == ID else "semantic vs true"


def settings_text(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items()) or "no grid point applies"


def angle_cells(angles: Angles) -> list[str]:
    return [
        f"{angles.mean_in:.3f} ± {angles.std_in:.3f}",
        f"{angles.mean_out:.3f} ± {angles.std_out:.3f}",
        MISSING if angles.separability is None else f"{angles.separability:.3f}",
    ]


def right_verdict(name: str) -> str:
    """For a set or pool of that name."""
    if name == ID:
        return KNOWN
    return SEMANTIC_OOD if name == SEMANTIC_OOD or LEVEL.fullmatch(name) else TRUE_OOD


def right_share(name: str, counts: Mapping[str, int]) -> str:
    return share(counts[right_verdict(name)], sum(counts.values()))


def verdict_cells(name: str, counts: Mapping[str, int]) -> list[str]:
    return [*(f"{count:,}" for count in counts.values()), right_share(name, counts)]


def verdicts_table(metrics: Metrics) -> Table | None:
    if not metrics.confusion:
        return None
    repeats = repeated_pools(metrics.sets)
    rows = [
        [name, *verdict_cells(name, each)] for name, each in metrics.confusion.items() if name not in repeats
    ]
    header = ["Set", *metrics.confusion[ID], "Right"]
    note = " ".join(
        text for text, sets in ((HELD_OUT, metrics.levels), (NEAR_SETS, metrics.ood_sets)) if sets
    )
    title = f"Verdicts by {' and '.join(dict.fromkeys(metrics.detector.gates))}"
    return Table(title, header, [rows], note=note)


def _score_blocks(metrics: Metrics) -> Iterator[Block]:
    if metrics.rows:
        yield detection_table(metrics)
        repeats = repeated_pools(metrics.sets)
        rows = [
            [name, *angle_cells(each)] for name, each in metrics.separability.items() if name not in repeats
        ]
        if len(metrics.novel_sets) > 1:  # The intra-class mixup paper's statistic.
            averaged = Angles.averaged([metrics.separability[name] for name in metrics.novel_sets])
            rows.append(["mean over sets", *angle_cells(averaged)])
        yield Table("Angular margin, in radians", ["Novel set", "Known", "Novel", "Separability"], [rows])
    else:
        yield NO_NOVEL_SET
    if metrics.tuned:
        rows = [
            [name, settings_text(each.settings), percent(each.auroc)] for name, each in metrics.tuned.items()
        ]
        yield Table("Settings chosen on validation images", ["Score", "Settings", "AUROC there"], [rows], 2)


def detection_table(metrics: Metrics) -> Table:
    repeats = {(ID, pool) for pool in repeated_pools(metrics.sets)}
    sizes = {(row.known, row.novel): f"{row.n_known:,} : {row.n_novel:,}" for row in metrics.rows}
    sizes |= {(ID, row.group): f"mean of {len(metrics.ood_groups[row.group])}" for row in metrics.means}
    scores = list(dict.fromkeys(row.score for row in metrics.rows))
    sections = []
    for pair, size in sizes.items():
        if pair not in repeats:
            labels = [comparison_name(pair), size]  # On the section's first two lines.
            rows = []
            for at, score in enumerate(scores):
                figures = [percent(metrics.detections[score, pair].figure(metric)) for metric in METRICS]
                rows.append([labels[at] if at < len(labels) else "", score, *figures])
            sections.append(rows)
    header = ["Novel set", "Score", *METRICS.values()]
    return Table("OOD detection, in percent, with known : novel counts", header, sections, 2)


def _detector_blocks(metrics: Metrics, run: Path) -> Iterator[Block]:
    yield headline(metrics)
    tables = forecast_table(metrics), verdicts_table(metrics), classes_table(metrics, FEW_CLASSES)
    yield from filter(None, tables)
    accuracy = f"Accuracy {percent(metrics.accuracy)}% on {metrics.sets[ID].count:,} known test images."
    lines = [] if len(metrics.classes) == 1 else [accuracy]
    lines += [*copies_left_out(metrics), *expectations(metrics), *doubts(metrics)]
    if text := advice(metrics.detector.thresholds, run):
        lines.append(text)
    yield [*lines, *(f"Warning: {warning}" for warning in metrics.warnings)]
