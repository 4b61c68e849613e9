"""A study in the terminal, or in the file format that a suffix names. Names stay text in each."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastood.analysis.reproduction import reproductions
from fastood.analysis.study import MEAN, Study
from fastood.metrics.ood import ID
from fastood.reporting.latex import latex
from fastood.reporting.layouts import part_title, reading_notes, tables
from fastood.reporting.markdown import markdown
from fastood.reporting.paper_layouts import intra_class_tables, ternary_tables
from fastood.reporting.paper_tables import main_table, paper_tables
from fastood.reporting.published_tables import reproduction_blocks
from fastood.reporting.run_text import run_blocks
from fastood.reporting.table import Block, Table, csv_text
from fastood.reporting.terminal import print_block, print_blocks
from fastood.system.errors import InputError
from fastood.system.files import write_bytes

CSV_COLUMNS = (
    *("test_data", "group", "seeds", "score", "known", "novel", "metric", "mean", "std"),
    *("low", "high", "covers", "baseline", "difference", "difference_low", "difference_high"),
    *("difference_covers", "verdict"),
)


def print_study(study: Study) -> None:
    print_blocks([*_opening(study, in_full=False), *_blocks(study, in_full=False)])
    if any(len(comparison.scores) > 1 and comparison.pairs for comparison in study.comparisons):
        print_block("For another score by set, pass --score. A file from --output has them all.")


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
            cells = [part, group.label, len(group.results), *subject, figure.mean, figure.spread]
            if own := figure.interval:
                cells += [own.low, own.high, own.covers]
            if gap := figure.difference:
                cells += [comparison.baseline.label, gap.centre, gap.low, gap.high, gap.covers, gap.verdict]
            cells += [None] * (len(CSV_COLUMNS) - len(cells))
            writer.writerow(csv_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def write_study(study: Study, path: Path) -> None:
    """In the format that the suffix names."""
    suffix = path.suffix.lower()
    if suffix == ".html":
        from fastood.reporting.page import render_page  # Only this format needs matplotlib.

        text = render_page(study)
    elif suffix == ".csv":
        text = comma_separated(study)
    elif suffix == ".md":
        text = markdown([*_opening(study, in_full=True), *_blocks(study, in_full=True)])
    else:
        text = latex([*_warnings(study), *_blocks(study, in_full=True)], path.stem)
    write_bytes(path, text.encode())


def write_paper_tables(study: Study, path: Path) -> None:
    """Only the tables for a paper, so that a manuscript can include the file as it is."""
    found = [table for each in study.comparisons for table in paper_tables(study, each)]
    if main := main_table(study):
        found.insert(0, main)
    if not found:
        raise InputError(
            "These runs have no novel set, so no table for a paper. Add data.holdout or data.ood."
        )
    text = latex(found, path.stem) if path.suffix.lower() == ".tex" else markdown(found)
    write_bytes(path, text.encode())


def _warnings(study: Study) -> list[str]:
    return [f"Warning: {warning}" for warning in study.warnings]


def _opening(study: Study, in_full: bool) -> Iterable[Block]:
    return run_blocks(run, _warnings(study), in_full) if (run := study.only_run) else _warnings(study)


def _blocks(study: Study, in_full: bool) -> Iterator[Table | str]:
    if main := main_table(study):
        yield main
    for comparison in study.comparisons:
        if len(study.comparisons) > 1:
            yield part_title(study, comparison)
        if in_full:
            yield from paper_tables(study, comparison)
        yield from tables(comparison, every_score=in_full)
        yield from reading_notes(comparison)
        if in_full and comparison.figures:
            yield from intra_class_tables(comparison)
            yield from ternary_tables(comparison)
    for found in reproductions(study):
        yield from reproduction_blocks(found)
