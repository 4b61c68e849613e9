"""One run's results in the terminal."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from fastood.evaluation.metrics import METRICS
from fastood.system.terminal import console, printable


def print_table(
    title: str, header: Sequence[str], sections: Iterable[Iterable[Sequence[str]]], labels: int = 1
) -> None:
    """The first `labels` columns are text, and the rest figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1))
    for at, name in enumerate(header):
        table.add_column(printable(name), justify="left" if at < labels else "right", overflow="fold")
    for section in sections:
        for row in section:
            table.add_row(*map(printable, row))
        table.add_section()
    screen = console()
    if not screen.is_terminal:
        screen.width = 10_000  # A file or a pipe has no edge to fold at.
    if title:
        screen.print(f"\n{printable(title)}", style="bold", soft_wrap=True)
    screen.print(table)


def comparison_name(known: str, novel: str) -> str:
    return novel if known == "id" else "semantic vs true"


def choice_text(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items()) or "the recipe's"


def print_metrics(metrics: dict[str, Any]) -> None:
    sections: dict[tuple[str, str], list[list[str]]] = {}
    for row in metrics["rows"]:
        section = sections.setdefault((row["known"], row["novel"]), [])
        counts = f"{row['n_known']:,} : {row['n_novel']:,}"
        label = [comparison_name(row["known"], row["novel"]), counts, ""][min(len(section), 2)]
        section.append([label, row["score"], *(f"{100 * row[key]:.2f}" for key in METRICS)])
    for row in metrics.get("means", []):
        section = sections.setdefault(("mean", row["group"]), [])
        label = [row["group"], f"mean of {len(metrics['ood_groups'][row['group']])}", ""][
            min(len(section), 2)
        ]
        section.append([label, row["score"], *(f"{100 * row[key]:.2f}" for key in METRICS)])
    if sections:
        header = ["Novel set", "Score", *METRICS.values()]
        print_table(
            "OOD detection, in percent, with known : novel counts", header, sections.values(), labels=2
        )
        rows = [
            [
                name,
                f"{angles['mean_in']:.3f} ± {angles['std_in']:.3f}",
                f"{angles['mean_out']:.3f} ± {angles['std_out']:.3f}",
                "-" if angles["separability"] is None else f"{angles['separability']:.3f}",
            ]
            for name, angles in metrics["separability"].items()
        ]
        print_table("Angular margin, in radians", ["Novel set", "Known", "Novel", "Separability"], [rows])
    if tuned := metrics.get("tuned"):
        rows = [
            [
                score,
                choice_text(each["settings"]),
                "-" if each["auroc"] is None else f"{100 * each['auroc']:.2f}",
            ]
            for score, each in tuned.items()
        ]
        print_table(
            "Settings chosen on validation images", ["Score", "Settings", "AUROC there"], [rows], labels=2
        )
    if confusion := metrics["confusion"]:
        rows = [[name, *(f"{count:,}" for count in counts.values())] for name, counts in confusion.items()]
        print_table(f"Verdicts by {metrics['detector']['score']}", ["Set", *confusion["id"]], [rows])

    lines = [
        "",
        f"Accuracy {100 * metrics['accuracy']:.2f}% on {metrics['sets']['id']['count']:,} known test images.",
    ]
    if not sections:
        lines.append("There is no novel set, so no OOD figures. Add data.holdout or data.ood.")
    lines += filter(None, [metrics["detector"]["advice"]])
    for line in (*lines, *(f"Warning: {warning}" for warning in metrics["warnings"])):
        console().print(printable(line), soft_wrap=True)


def print_predictions(predictions: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print("\n".join(map(json.dumps, predictions)))
        return
    rows = [
        [each["path"], each["class"], each["verdict"] or "-", f"{each['score']:.6g}"] for each in predictions
    ]
    print_table("", ["Image", "Class", "Verdict", "Score"], [rows], labels=3)
