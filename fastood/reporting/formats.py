"""A study in the terminal, or in the file format that a suffix names. Names stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fastood.evaluation.metrics import ID
from fastood.reporting.layouts import Table, part_title, reading_notes, tables
from fastood.reporting.terminal_tables import print_table
from fastood.studies.study import MEAN, Comparison, Figure, Study
from fastood.system.errors import InputError, listing
from fastood.system.files import write_bytes
from fastood.system.terminal import console, printable

CSV_COLUMNS = (
    *("test_data", "group", "seeds", "score", "known", "novel", "metric", "mean", "std"),
    *("low", "high", "covers", "baseline", "difference", "difference_low", "difference_high"),
    *("difference_covers", "verdict"),
)
LATEX_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"},
    # A row that began with [ or * would be read as an argument of the line break before it.
    **{"±": r"$\pm$", "[": "{[}", "]": "{]}", "*": "{*}"},
}


def print_study(study: Study) -> None:
    for block in _blocks(study, every_score=False):
        print_block(block)
    if any(len(comparison.scores) > 1 and comparison.pairs for comparison in study.comparisons):
        print_block("For another score by set, pass --score. A file from --output has them all.")


def print_block(block: Table | str) -> None:
    if isinstance(block, Table):
        print_table(block.title, block.header, block.sections, block.labels)
    else:
        console().print(f"\n{printable(block)}", soft_wrap=True)


def markdown(study: Study) -> str:
    def render(block: Table | str) -> str:
        if isinstance(block, str):
            return _markdown_text(block)
        rule = ["---" if at < block.labels else "---:" for at in range(len(block.header))]
        rows = [list(map(_markdown_text, row)) for part in [[block.header], *block.sections] for row in part]
        lines = [f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:])]
        return "\n".join([f"### {_markdown_text(block.title)}", "", *lines])

    return "\n\n".join(map(render, _blocks(study, every_score=True))) + "\n"


def latex(study: Study) -> str:
    def line(row: list[str]) -> str:
        return " & ".join(map(_latex_text, row)) + r" \\"

    def render(block: Table | str) -> str:
        if isinstance(block, str):
            return _latex_text(block)
        columns = "l" * block.labels + "r" * (len(block.header) - block.labels)
        return "\n".join(
            [
                r"\begin{table}[htbp]\centering\footnotesize",
                rf"\caption{{{_latex_text(block.title)}}}",
                rf"\begin{{tabular}}{{{columns}}}",
                r"\toprule",
                line(block.header),
                *(each for part in block.sections for each in (r"\midrule", *map(line, part))),
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table}",
            ]
        )

    blocks = map(render, _blocks(study, every_score=True))
    return "\n\n".join([r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}.", *blocks]) + "\n"


def comma_separated(study: Study) -> str:
    """One line for each figure, as unrounded fractions."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(CSV_COLUMNS)
    for part, comparison in enumerate(study.comparisons, 1):
        lines = [(group, ["", ID, "", "accuracy"], figure) for group, figure in comparison.accuracy.items()]
        for (group, score, pair), figures in comparison.figures.items():
            # With the names of its sets, so that a set called "mean" is still itself.
            novel = f"mean({', '.join(comparison.averaged)})" if pair == MEAN else pair[1]
            lines += [(group, [score, pair[0], novel, metric], each) for metric, each in figures.items()]
        for group, subject, figure in lines:
            cells = [part, group.label, len(group.results), *subject, *_numbers(comparison, figure)]
            writer.writerow(_csv_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def _page(study: Study) -> str:
    from fastood.reporting.page import render_page  # Only this format needs matplotlib.

    return render_page(study)


FORMATS: dict[str, Callable[[Study], str]] = {
    ".html": _page,
    ".md": markdown,
    ".csv": comma_separated,
    ".tex": latex,
}


def check_output(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--output {path}: the suffix chooses the format. Use one of {listing(FORMATS)}.")


def write_study(study: Study, path: Path) -> None:
    check_output(path)
    write_bytes(path, FORMATS[path.suffix.lower()](study).encode())


def _blocks(study: Study, every_score: bool) -> Iterator[Table | str]:
    yield from (f"Warning: {warning}" for warning in study.warnings)
    for comparison in study.comparisons:
        if len(study.comparisons) > 1:
            yield part_title(study, comparison)
        yield from tables(comparison, every_score)
        yield from reading_notes(comparison)


def _numbers(comparison: Comparison, figure: Figure) -> list[float | str | None]:
    own, gap = figure.interval, figure.difference
    return [
        figure.mean,
        figure.spread,
        *((own.low, own.high, own.covers) if own else [None] * 3),
        *((comparison.baseline.label, gap.centre, gap.low, gap.high) if gap else [None] * 4),
        *((gap.covers, gap.verdict) if gap else [None] * 2),
    ]


def _markdown_text(text: str) -> str:
    """An underscore within a word and the brackets of an interval are safe, and stay readable."""
    text = printable(text)
    if re.fullmatch(r"\[[-+\d., ]+\]", text):
        return text
    text = re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex_text(text: str) -> str:
    return "".join(LATEX_SIGNS.get(char, char) for char in printable(text))


def _csv_text(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
