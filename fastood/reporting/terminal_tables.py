"""One run's results in the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from fastood.evaluation.metrics import ID, METRICS, repeated_pools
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


def print_lines(*lines: str) -> None:
    for line in lines:
        console().print(printable(line), soft_wrap=True)


def comparison_name(known: str, novel: str) -> str:
    return novel if known == "id" else "semantic vs true"


def choice_text(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items()) or "the recipe's"


def print_scores(metrics: dict[str, Any]) -> None:
    sections: dict[tuple[str, str], list[list[str]]] = {}
    repeats = repeated_pools(metrics["sets"])
    for row in (row for row in metrics["rows"] if row["known"] != ID or row["novel"] not in repeats):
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
            if name not in repeats
        ]
        print_table("Angular margin, in radians", ["Novel set", "Known", "Novel", "Separability"], [rows])
    else:
        print_lines("There is no novel set, so no OOD figures. Add data.holdout or data.ood.")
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
