"""`fastood predict`: each batch's answers as soon as they are there, and then the totals."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from fastood.detector.predictor import Predictor
from fastood.detector.sources import image_sources
from fastood.images.opening import BadImage
from fastood.reporting.table import MISSING, csv_text, share
from fastood.system.errors import InputError, counted
from fastood.system.terminal import note, printable

TEXTS = {"path": "Image", "class": "Class", "verdict": "Verdict"}
FIGURES = {
    "probability": ("Probability", ".3f"),
    "score": ("Score", ".6g"),
    "domain_score": ("Domain score", ".6g"),
}
FIGURE_WIDTH = 12

Printer = Callable[[dict[str, Any]], object]


def print_answers(detector: Predictor, images: Sequence[Path], style: str, skip_bad: bool) -> None:
    """A broken image costs no other its answer. Without `skip_bad` it is an error, at the end."""
    files = image_sources(images, detector.preprocessing.preparation)
    broken, verdicts, printer = [], Counter[str](), None
    choices = list(detector.thresholds.choices)
    detector.advise()

    def on_fault(at: int, fault: BadImage) -> None:
        broken.append(files[at])
        note(f"Left out {files[at]!s}: {fault}.")

    for places, judged in detector.judge_all(files, on_fault):
        for at, answer in zip(places, judged.answers, strict=True):
            if printer is None:
                printer = _printer(style, answer, [list(map(str, files)), detector.classes, choices])
            printer({"path": str(files[at])} | answer)
            verdicts[answer["verdict"]] += 1
        sys.stdout.flush()
    if not (total := verdicts.total()):
        raise InputError("None of the images can be used.")
    parts = [f"{verdicts[each]:,} {each} ({share(verdicts[each], total)})" for each in choices]
    note(f"{counted(total, 'image')}: {', '.join(parts) or 'no verdicts'}.")
    if broken and not skip_bad:
        more = f" and {len(broken) - 1:,} more" if broken[1:] else ""
        raise InputError(f"Cannot use {broken[0]!s}{more}. Repair or remove such files, or pass --skip-bad.")


def _printer(style: str, first: dict[str, Any], texts: list[list[str]]) -> Printer:
    """The `first` answer shows which figures there are."""
    if style == "json":
        return lambda answer: print(json.dumps(answer))
    figures = [key for key in FIGURES if key in first]
    return _csv(figures) if style == "csv" else _table(figures, texts)


def _csv(figures: list[str]) -> Printer:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*TEXTS, *figures])
    return lambda answer: writer.writerow(
        [*(csv_text(answer[key] or "") for key in TEXTS), *map(answer.get, figures)]
    )


def _table(figures: list[str], texts: list[list[str]]) -> Printer:
    """`texts` has all that may come in each column of text, so that no row waits for a later one."""
    titles = list(TEXTS.values())
    widths = [
        max(cell_len(printable(each)) for each in (title, *own))
        for title, own in zip(titles, texts, strict=True)
    ]

    def line(words: list[str], numbers: list[str]) -> str:
        padded = [word + " " * (width - cell_len(word)) for word, width in zip(words, widths, strict=True)]
        return "  ".join([*padded, *(each.rjust(FIGURE_WIDTH) for each in numbers)])

    print(header := line(titles, [FIGURES[key][0] for key in figures]))
    print(("─" if sys.stdout.encoding.lower().startswith("utf") else "-") * len(header))
    return lambda answer: print(
        line(
            [printable(answer[key] or MISSING) for key in TEXTS],
            [format(answer[key], FIGURES[key][1]) for key in figures],
        )
    )
