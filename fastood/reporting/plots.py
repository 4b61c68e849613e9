"""A study's plots: SVG for its page, or PDF for a paper. Each stands alone, so that a page can reflow."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from fastood.analysis.curves import Curves
from fastood.analysis.grouping import Group
from fastood.analysis.intervals import Figure
from fastood.analysis.results import Result
from fastood.analysis.study import Comparison
from fastood.metrics.ood import ID, SEMANTIC_OOD, TRUE_OOD, roc_curve
from fastood.runs.metrics import Pair
from fastood.scores.registry import PLUS_COS
from fastood.system.terminal import printable
from fastood.system.warning_filters import ignoring_warnings

INK, FAINT = "#1c2330", "#8a93a3"
# Okabe and Ito's colours, which stay apart under colour blindness. Past them the lines turn dashed.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#333333")
DASHES = ("solid", "dashed", "dotted")
KINDS = {
    ID: ("Known", "#0072b2"),
    SEMANTIC_OOD: ("Semantic OOD", "#e69f00"),
    TRUE_OOD: ("True OOD", "#b5367f"),
}
BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.85}  # Behind a label.
DOT: dict[str, Any] = {"marker": "o", "markersize": 5, "linestyle": "none"}
DIAMOND: dict[str, Any] = DOT | {"marker": "D", "markerfacecolor": "white"}
ROC_POINTS = 200
SCATTER_POINTS = 1000
LOG_RANGE = 20  # A setting whose values span this factor gets a logarithmic axis.
MOST_TICKS = 7
STYLE: Any = {
    "text.parse_math": False,  # A $ in a name is a dollar sign.
    "svg.fonttype": "none",  # The browser draws the text, in whatever script it is.
    "svg.hashsalt": "fastood",
    "savefig.format": "svg",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], FAINT),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
}


COLUMN = 3.3  # Inches, as in most papers of two columns.
PAPER_STYLE: Any = {"savefig.format": "pdf", "font.size": 8, "pdf.fonttype": 42}  # Publishers refuse Type 3.


@contextmanager
def styled(for_paper: bool = False) -> Iterator[None]:
    """For all the functions below. Neither reads nor changes the user's own matplotlib settings."""
    missing_glyphs = "Glyph .* missing|Matplotlib currently does not support"
    with (
        matplotlib.style.context(["default", STYLE, PAPER_STYLE if for_paper else {}]),
        ignoring_warnings(missing_glyphs),
    ):
        yield


def line_styles(comparison: Comparison) -> dict[str, tuple[str, str]]:
    """A colour and dashes for each group's label."""
    return {group.label: _nth_style(at) for at, group in enumerate(comparison.groups)}


def forest(rows: Mapping[str, tuple[Figure, str]], axis: str, differences: bool = False) -> bytes:
    """A line for each name, from its figure and colour: the mean, its interval, and a tick for each seed."""
    height = 0.6 + 0.42 * len(rows)
    axes = _axes(4.4, height, left=0.15, bottom=0.5)
    for at, (name, (figure, colour)) in enumerate(rows.items()):
        span = figure.difference if differences else figure.interval
        value = f"{100 * span.centre:{'+' if differences else ''}.1f}" if span else "baseline"
        place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "bbox": BACKING, "zorder": 1.9}
        axes.text(0, at - 0.2, _shortened(name), **place)
        axes.text(1, at - 0.2, value, ha="right", **place)
        axes.axhline(at, color="#d5dae3", linewidth=0.6, zorder=0)
        if span:
            axes.plot([100 * span.low, 100 * span.high], [at, at], color=colour, linewidth=2.2)
            noise = differences and span.low <= 0 <= span.high
            axes.plot(100 * span.centre, at, "o", color=colour, markerfacecolor="white" if noise else colour)
        if not differences and len(figure.values) > 1:
            axes.plot(100 * np.array(figure.values), [at] * len(figure.values), "|", color=INK, zorder=1)
    if differences:
        axes.axvline(0, color=INK, linewidth=0.8, zorder=0)
    axes.set(xlabel=printable(axis), yticks=[], ylim=(len(rows) - 0.6, -0.65), axisbelow=True)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color="#eef0f4")
    return _drawn(axes)


def roc(comparison: Comparison, pair: Pair, scores: Mapping[Result, np.ndarray]) -> bytes:
    """Each group's curves, averaged over its seeds at each false-positive rate. Novel is positive."""
    axes, grid = _axes(2.9, 2.7), np.linspace(0, 1, ROC_POINTS) ** 2  # Finest where a curve is steepest.
    axes.plot([0, 100], [0, 100], color=FAINT, linewidth=0.6, linestyle="dashed")
    groups, styles = comparison.having(comparison.score), line_styles(comparison)
    for group in groups:
        curves = []
        for run in group.results:
            known, novel = (scores[run][run.members[side]] for side in pair)
            curves.append(np.interp(grid, *roc_curve(known, novel)))
        colour, dashes = styles[group.label]
        heights = 100 * np.append(0, np.mean(curves, 0))
        axes.plot(100 * np.append(0, grid), heights, color=colour, linestyle=dashes, linewidth=1.4)
    across, up = KINDS[pair[0]][0], "Novel" if pair[0] == ID else KINDS[pair[1]][0]
    if _is_for_paper():  # A page has one key for all its curves.
        _key_below(axes, {group.label: styles[group.label] for group in groups})
    axes.set(xlabel=f"{across} flagged, %", ylabel=f"{up} flagged, %", xlim=(-2, 102), ylim=(-2, 102))
    return _drawn(axes)


def curves(varied: Curves, figures: Mapping[Group, Figure], axis: str) -> bytes:
    """A metric against a setting, with 95% intervals. A group that has no such setting is a level band."""
    axes, styles = _axes(4.4, 2.6, left=0.65), {}
    places, is_scale = _places(varied.values)
    if is_scale and 0 < LOG_RANGE * min(places.values()) <= max(places.values()):
        axes.set_xscale("log")
    for at, (label, line) in enumerate(varied.lines.items()):
        colour, dashes = styles[label] = _nth_style(at)
        values = sorted(line, key=places.__getitem__)
        spans = [span for value in values if (span := figures[line[value]].interval)]
        means, lows, highs = 100 * np.array([(each.centre, each.low, each.high) for each in spans]).T
        # Side by side, or the intervals would hide each other.
        points = 3 * at - 1.5 * (len(varied.lines) - 1)
        aside = axes.transData + ScaledTranslation(points / 72, 0, axes.figure.dpi_scale_trans)
        look: dict[str, Any] = {"color": colour, "transform": aside}
        across = [places[value] for value in values]
        axes.plot(across, means, "o", linestyle=dashes if is_scale else "none", markersize=4, **look)
        for x, *ends in zip(across, lows, highs, strict=True):
            axes.plot([x, x], ends, linewidth=1, **look)
            axes.update_datalim([(x, y) for y in ends])
    for at, group in enumerate(varied.levels, len(styles)):
        span, colour = figures[group].interval, _nth_style(at)[0]
        colour, _ = styles.setdefault(group.label, (colour, "dashed"))
        assert span is not None
        axes.axhspan(100 * span.low, 100 * span.high, color=colour, alpha=0.1, linewidth=0)
        axes.axhline(100 * span.centre, color=colour, linestyle="dashed", linewidth=1)
    if len(places) <= MOST_TICKS or not is_scale:
        names = [_shortened(name, 48 // len(places) + 4) for name in places]
        axes.set_xticks(list(places.values()), names)
        axes.minorticks_off()
    axes.use_sticky_edges = False
    axes.margins(0.08)
    axes.grid(axis="y", color="#eef0f4")
    axes.set(xlabel=printable(varied.key), ylabel=printable(axis), axisbelow=True)
    _key_below(axes, styles)
    return _drawn(axes)


def histograms(result: Result, score: str, cuts: Mapping[str, float]) -> bytes:
    """A gate's score for each kind of image, and its thresholds by name."""
    axes, scores = _axes(4.4, 3.0, top=0.3), result.column(score)
    low, high = min([scores.min(), *cuts.values()]), max([scores.max(), *cuts.values()])
    edges = np.linspace(low, high, 51) if high - low > 1e-12 * abs(high) else np.array([low - 1, high + 1])
    for name, colour, rows in _kinds(result):
        shares = 100 * np.histogram(scores[rows], edges)[0] / len(rows)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.25, linewidth=0)
        axes.stairs(shares, edges, color=colour, label=name)
    for at, (name, cut) in enumerate(cuts.items()):
        axes.axvline(cut, color=INK, linewidth=0.9, linestyle="dashed")
        side = "right" if cut > (low + high) / 2 else "left"
        place: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "bbox": BACKING}
        axes.text(cut, 0.86 + 0.08 * at, f"\xa0{name} {cut:.4g}\xa0", ha=side, zorder=1.9, **place)
    # Softmax scores pile up in the last bin, which would flatten the rest on a linear scale.
    axes.set_yscale("function", functions=(lambda share: np.sqrt(np.abs(share)), np.square))
    axes.set_yticks([tick for tick in (0, 1, 5, 10, 25, 50, 100) if tick <= axes.get_ylim()[1]])
    axes.set(xlabel=printable(score), ylabel="Images, % (square-root scale)", ylim=(0, None))
    _legend(axes)
    return _drawn(axes)


def margins(result: Result) -> bytes:
    """Figure 1 of the intra-class paper, for evenly spaced images of each kind."""
    axes = _axes(4.4, 3.0, top=0.3)
    angles, lengths = np.arccos(result.column("cos").clip(-1, 1)), result.column("l2_margin")
    for name, colour, rows in _kinds(result):
        shown = rows[:: math.ceil(len(rows) / SCATTER_POINTS)]
        axes.plot(
            lengths[shown], angles[shown], ".", color=colour, markersize=3, mew=0, alpha=0.5, rasterized=True
        )
        axes.plot([], [], color=colour, label=name, **DOT)
    axes.set(xlabel="l2 margin", ylabel="Angular margin, radians")
    _legend(axes)
    return _drawn(axes)


def score_means(means: Mapping[str, Mapping[str, float]], colours: Mapping[str, str]) -> bytes:
    """Figure 2 of the intra-class paper, from AUROCs by group and score. Dots, as the axis omits zero."""
    scores = list(dict.fromkeys(name.removesuffix(PLUS_COS) for each in means.values() for name in each))
    axes = _axes(4.4, 0.85 + len(scores) * (0.2 + 0.1 * len(means)), left=1.0, top=0.3)
    for at, (label, values) in enumerate(means.items()):
        for row, score in enumerate(scores):
            place = row + 0.7 * ((at + 0.5) / len(means) - 0.5)
            ends = {name: 100 * values[name] for name in (score, score + PLUS_COS) if name in values}
            axes.plot(list(ends.values()), [place] * len(ends), color=colours[label], linewidth=1)
            for name, value in ends.items():
                axes.plot(value, place, color=colours[label], **(DOT if name == score else DIAMOND))
    for row in range(1, len(scores)):
        axes.axhline(row - 0.5, color="#d5dae3", linewidth=0.6)
    if any(name.endswith(PLUS_COS) for each in means.values() for name in each):
        axes.plot([], [], color=INK, label="Alone", **DOT)
        axes.plot([], [], color=INK, label="Plus cos", **DIAMOND)
        _legend(axes)
    if _is_for_paper():
        _key_below(axes, {label: (colour, "solid") for label, colour in colours.items()})
    axes.set_yticks(range(len(scores)), list(map(printable, scores)))
    axes.set(xlabel="Mean AUROC, %", ylim=(len(scores) - 0.5, -0.5), axisbelow=True)
    axes.grid(axis="x", color="#eef0f4")
    return _drawn(axes)


def _nth_style(number: int) -> tuple[str, str]:
    turn, at = divmod(number, len(COLOURS))
    return COLOURS[at], DASHES[turn % len(DASHES)]


def _places(values: list[str]) -> tuple[dict[str, float], bool]:
    """On the axis, and whether they are the values themselves."""
    with suppress(ValueError):
        if np.isfinite(numbers := list(map(float, values))).all():
            return dict(zip(values, numbers, strict=True)), True
    return {value: at for at, value in enumerate(values)}, False


def _shortened(name: str, most: int | None = None) -> str:
    """The end of a long label is kept too, since that is where two of them tend to differ."""
    text, most = printable(name), most or (44 if _is_for_paper() else 54)
    return text if len(text) <= most else f"{text[: most * 4 // 9]}…{text[most * 4 // 9 + 1 - most :]}"


def _is_for_paper() -> bool:
    return bool(matplotlib.rcParams["savefig.format"] == "pdf")


def _key_below(axes: Axes, styles: Mapping[str, tuple[str, Any]]) -> None:
    """The figure grows by it."""
    canvas, names = axes.figure, list(map(_shortened, styles))
    assert isinstance(canvas, Canvas)
    keys = [Line2D([], [], color=colour, linestyle=dashes) for colour, dashes in styles.values()]
    columns, (width, height) = max(1, 50 // (max(map(len, names)) + 6)), canvas.get_size_inches()
    more, box = 0.18 * math.ceil(len(names) / columns) + 0.05, axes.get_position()
    canvas.set_size_inches(width, height + more)
    if not _is_for_paper():
        share = height / (height + more)
        axes.set_position((box.x0, 1 - share + box.y0 * share, box.width, box.height * share))
    place: Any = "outside lower center" if _is_for_paper() else "lower center"
    canvas.legend(keys, names, loc=place, ncols=columns, handlelength=1.5, columnspacing=1, borderaxespad=0)


def _kinds(result: Result) -> list[tuple[str, str, np.ndarray]]:
    return [(*look, result.members[kind]) for kind, look in KINDS.items() if kind in result.members]


def _axes(width: float, height: float, left: float = 0.58, bottom: float = 0.48, top: float = 0.08) -> Axes:
    """A page's have fixed margins in inches: a layout engine would draw each figure twice."""
    box = left / width, bottom / height, 1 - (left + 0.2) / width, 1 - (bottom + top) / height
    if _is_for_paper():
        axes = Canvas((COLUMN, 0.85 * height), layout="constrained").add_subplot()
    else:
        axes = Canvas((width, height)).add_axes(box)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return axes


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=3, handlelength=1, columnspacing=1)


def _drawn(axes: Axes) -> bytes:
    assert isinstance(axes.figure, Canvas)
    dpi, date = (300, "CreationDate") if _is_for_paper() else (160, "Date")
    axes.figure.savefig(content := io.BytesIO(), dpi=dpi, metadata={date: None})
    return content.getvalue()
