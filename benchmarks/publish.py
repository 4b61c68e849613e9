"""Results as a Markdown table and a chart, and their place in docs/performance.md."""

import re
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from fastood.system.files import read_text, write_bytes

DOCS = Path(__file__).parent.parent / "docs"
Results = dict[str, Any]


def markdown(results: Results, targets: bool = False) -> str:
    """The targets are for whoever works on the speed, so the manual leaves them out."""
    hardware, versions = results["hardware"], results["versions"]
    images = "; ".join(f"{name}, {origin}" for name, origin in results["images"].items())
    lines = [
        f"{hardware['device']}, {results['cores']} cores; torch {versions['torch']}, "
        f"numba {versions['numba']}, Python {versions['python']}. "
        f"Medians of {results['rounds']} rounds, with their range. Images: {images}.",
        "",
        "| Work | fastood, images/s | Baseline | Its images/s | Ratio |" + " Target |" * targets,
        "| --- | ---: | --- | ---: | ---: |" + " --- |" * targets,
    ]
    for contest in results["contests"]:
        ours = [contest["title"], _spread(contest["rate"], ",.0f")]
        for name, baseline in contest["baselines"].items():
            ratio, target = baseline["ratio"], baseline["target"]
            verdict = (
                f"{target:.3g}, {'met' if ratio['median'] >= target else '**missed**'}" if target else ""
            )
            cells = [*ours, name, _spread(baseline["rate"], ",.0f"), _spread(ratio, _digits(ratio))]
            cells += [verdict] * targets
            lines.append("| " + " | ".join(cells) + " |")
            ours = ["", ""]
    if results["small"]:
        lines.append("\nThis was a rehearsal at tiny sizes, so its figures mean nothing.")
    lines += [f"\nNot measured: {title}." for title in results["not_measured"]]
    return "\n".join(lines) + "\n"


def draw_chart(results: Results, path: Path) -> None:
    rows = [
        (each["title"], name, base)
        for each in results["contests"]
        for name, base in each["baselines"].items()
    ]
    figure = Figure(figsize=(10, 1 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = []
    for y, (title, name, baseline) in enumerate(rows):
        ratio, first = baseline["ratio"], y == 0 or rows[y - 1][0] != title
        axes.barh(y, ratio["median"] - 1, left=1, height=0.6, color="#2b6cb0")
        axes.plot([ratio["lowest"], ratio["highest"]], [y, y], color="black", linewidth=1)
        axes.text(
            max(ratio["highest"], 1) * 1.08,
            y,
            f"{ratio['median']:{_digits(ratio)}}x  {name}",
            va="center",
            size=9,
        )
        labels.append(title if first else "")
        if first and y:
            axes.axhline(y - 0.5, color="0.9", linewidth=0.8)
    axes.axvline(1, color="0.4", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(right=axes.get_xlim()[1] * 8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("fastood's speed over the baseline's; lines span the rounds")
    axes.set_yticks(range(len(rows)), labels, size=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    with rc_context({"svg.hashsalt": "fastood"}):
        figure.savefig(path, dpi=110)


def update_docs(results: Results) -> None:
    """Replace the section of this kind of device."""
    device, page = results["device"], DOCS / "performance.md"
    draw_chart(results, DOCS / f"performance-{device}.png")
    section = f"![The ratios of the table below](performance-{device}.png)\n\n{markdown(results)}"
    between = re.compile(f"(?<=<!-- {device} results -->\n).*?(?=<!-- end -->)", re.DOTALL)
    write_bytes(page, between.sub(lambda _: section, read_text(page), count=1).encode())


def _spread(summary: dict[str, float], style: str) -> str:
    if summary["lowest"] == summary["highest"]:
        return f"{summary['median']:{style}}"
    return "{median:{style}} ({lowest:{style}} to {highest:{style}})".format(**summary, style=style)


def _digits(ratio: dict[str, float]) -> str:
    return ".0f" if ratio["median"] >= 20 else ".2f"
