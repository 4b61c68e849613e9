"""A paper's study in one picture: each method's figures, and below them a panel for each claim."""

import io
import textwrap
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fastood.analysis.published import ACCURACY
from fastood.analysis.reproduction import (
    HOLDS,
    KNOWN_IMAGES,
    NOISE,
    OPPOSITE,
    SEPARABILITY,
    Evidence,
    Reproduction,
)
from fastood.reporting.plots import COLOURS, DOT, INK
from fastood.system.terminal import printable

SCORE = "msp"  # The one that both papers give for every method.
GREY = "#5f6878"
VERDICTS: dict[str | None, dict[str, Any]] = {
    HOLDS: {"label": "Holds", "color": "#009e73", "marker": "o"},
    OPPOSITE: {"label": "The opposite holds", "color": "#d55e00", "marker": "o"},
    NOISE: {"label": "Within noise", "color": GREY, "marker": "o", "markerfacecolor": "white"},
    None: {"label": "One seed, no verdict", "color": GREY, "marker": "s", "linestyle": "none"},
}
UNITS = {SEPARABILITY: "separability", "auroc": "AUROC, points", ACCURACY: "accuracy, points"}
CLAIMED_SIDE = "#e8f1f8"
PUBLISHED: dict[str, Any] = DOT | {"color": INK, "marker": "x"}
SEED: dict[str, Any] = DOT | {"color": COLOURS[0], "alpha": 0.6}
WIDTH = 9.6
TITLE_LETTERS = 48  # In a line above a panel.


def study_plot(found: Reproduction, format: str = "svg", status: str = "") -> bytes:
    """Call it within `plots.styled`. `status` is a second line of the title."""
    evidence = found.evidence()
    lines = [max(map(len, evidence[at : at + 2])) for at in range(0, len(evidence), 2)]
    heights = [1.3 + 0.2 * len(found.methods), 0.4 + sum(0.85 + 0.19 * count for count in lines)]
    canvas = Canvas((WIDTH, 0.5 + sum(heights)), layout="constrained")
    status = textwrap.fill(status, 2 * TITLE_LETTERS)
    title = f"{found.study.name}: the claims of {found.study.paper.name}\n{status}"
    canvas.suptitle(title.strip(), fontsize=10, fontweight="bold")
    above, below = canvas.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
    _figures(above, found)
    if evidence:
        grid = below.add_gridspec(len(lines), 2, height_ratios=[count + 0.2 for count in lines], hspace=0.06)
        for at, each in enumerate(evidence):
            _claim(below.add_subplot(grid[divmod(at, 2)]), each)
        _claim_legend(below, found, evidence)
    else:
        below.text(0.5, 0.5, "These runs can test no claim.", ha="center", va="center")
    date = "CreationDate" if format == "pdf" else "Date"
    canvas.savefig(content := io.BytesIO(), format=format, dpi=130, metadata={date: None})
    return content.getvalue()


def _figures(part: SubFigure, found: Reproduction) -> None:
    """Figures of another data set are left out, as they would read as a target."""
    panels = [(ACCURACY, "", KNOWN_IMAGES), *(("auroc", SCORE, column) for column in found.columns)]
    comparable = not found.study.other_data
    row = part.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (metric, score, column) in zip(row, panels, strict=True):
        for at, runs in enumerate(found.methods):
            values = [100 * value for value in runs.by_seed(metric, score, column).values()]
            axes.plot(values, [at] * len(values), **SEED)
            if comparable and (published := found.published(metric, runs.method, score, column)):
                axes.plot(published.mean, at, **PUBLISHED)
        axes.set_title(printable(column.name), fontsize=9)
        axes.set_xlabel(f"AUROC of {SCORE}, %" if score else "Accuracy, %", fontsize=8, labelpad=1)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.margins(x=0.15)
        axes.grid(axis="y", color="#e3e7ee")
    row[0].set_yticks(range(len(found.methods)), [printable(runs.label) for runs in found.methods])
    row[0].set_ylim(len(found.methods) - 0.4, -0.6)
    keys = [Line2D([], [], **SEED, label="One of our seeds")]
    if comparable:
        keys.append(Line2D([], [], **PUBLISHED, label="The paper's mean"))
    part.legend(handles=keys, loc="outside upper center", ncols=len(keys))


def _claim_legend(part: SubFigure, found: Reproduction, evidence: Sequence[Sequence[Evidence]]) -> None:
    given = {line.verdict for lines in evidence for line in lines}
    keys = [Line2D([], [], **style) for verdict, style in VERDICTS.items() if verdict in given]
    where = f"on {found.study.other_data}" if found.study.other_data else "difference"
    keys.append(Line2D([], [], **PUBLISHED, label=f"The paper's {where}"))
    keys.append(Line2D([], [], color=CLAIMED_SIDE, linewidth=9, label="The side claimed"))
    part.legend(
        handles=keys, loc="outside upper center", ncols=len(keys), columnspacing=1.2, handlelength=1.5
    )


def _claim(axes: Axes, lines: Sequence[Evidence]) -> None:
    claim, ends = lines[0].claim, [0.0]
    for at, line in enumerate(lines):
        style, centre = VERDICTS[line.verdict], fmean(line.gaps)
        span = [line.interval.low, line.interval.high] if line.interval else [centre]
        axes.plot(span, [at] * len(span), color=style["color"], linewidth=2, solid_capstyle="butt")
        axes.plot(centre, at, **style)
        ends += span
        if line.published is not None:
            axes.plot(line.published, at, **PUBLISHED)
            ends.append(line.published)
    reach = 1.15 * max(map(abs, ends)) or 1
    label = f"Difference in {UNITS[claim.metric]}"
    if any(line.interval for line in lines):
        label += ", with its 95% interval"
    # Noise moves by tens of points, beside which a linear axis would hide the other sets.
    if reach > 10 and len(lines) > 1:
        label += " (asinh scale)"
        axes.set_xscale("asinh", linear_width=1)
        sizes = (1, 3, 10, 30) if reach < 80 else (1, 10, 100)  # More labels would overlap.
        ticks = [0, *(side * size for size in sizes for side in (-1, 1))]
        axes.set_xticks(ticks, [f"{tick:g}".replace("-", "\N{MINUS SIGN}") for tick in ticks])
        axes.minorticks_off()
        reach *= 1.2
    axes.axvspan(0, reach if claim.expect == "higher" else -reach, color=CLAIMED_SIDE, zorder=0)
    axes.axvline(0, color=INK, linewidth=0.8, zorder=1)
    axes.set_yticks(range(len(lines)), [printable(line.column) for line in lines])
    axes.set_title(textwrap.fill(claim.text, TITLE_LETTERS), loc="left", fontsize=9, fontweight="bold")
    axes.set_xlabel(label, fontsize=8, labelpad=1)
    axes.set(xlim=(-reach, reach), ylim=(len(lines) - 0.4, -0.6))
