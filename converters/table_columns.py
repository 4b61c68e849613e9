"""Finds the header of a table of labels, and what each of its columns holds."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fastood.converters.columns import (
    Columns,
    heading_word,
    is_metadata,
    label_column,
    may_be_labels,
    named_column,
    object_column,
)
from fastood.converters.csv_rows import PANDAS_NAMES, Rows, read_rows
from fastood.converters.one_hot import binary_columns, is_one_hot
from fastood.images.opening import SUFFIXES
from fastood.system.errors import InputError, listing
from fastood.system.terminal import note

# These are matched against `heading_word`.
FILE_HEADING = re.compile("(file|image|img|photo|picture)s?(file|name|path|id)?|path")
GROUP_HEADING = re.compile("groups?(id|name)?")
SPLIT_HEADING = re.compile("split|subset|set")


class Layout(NamedTuple):
    """The positions of a table's columns."""

    file: int
    labels: list[int]  # There is none in an unlabelled table, and one for each class in a one-hot table.
    group: int | None
    split: int | None


def header_and_rows(table: Path) -> tuple[tuple[str, ...], Rows]:
    """Read a table whose rows all get a cell for each heading."""
    rows = _without_titles(read_rows(table, has_columns=True))
    if len(rows) < 2:
        raise InputError(f"{table} has no images. It needs a header, such as file,class, and a row for each.")
    header = rows[0][1]
    rows = rows[1:]
    if any(map(_is_image, header)):
        raise InputError(f"{table} begins with an image's row. Put a header above it, such as file,class.")
    if all(len(cells) == len(header) + 1 for _, cells in rows):  # R gives its row names no heading.
        header = ("", *header)
    for line, cells in rows:
        if len(cells) > len(header):
            raise InputError(
                f"{table}, line {line} has more cells than the header. Put quotes around a name with a comma."
            )
    return header, [(line, cells + ("",) * (len(header) - len(cells))) for line, cells in rows]


def find_layout(table: Path, header: Sequence[str], rows: Rows, columns: Columns) -> Layout:
    """Take the columns that the flags name, and find the others by their headings and cells."""
    file = _named(table, header, columns.image, "--image")
    label = _named(table, header, columns.label, "--label")
    group = _named(table, header, columns.group, "--group")
    free = [at for at in range(len(header)) if at not in (file, label, group)]
    if file is None:
        file = _column_of_images(rows, free)
    if file is None:
        file = _headed(table, header, free, FILE_HEADING, "Choose one with --image")
    free = [at for at in free if at != file]

    labels = [] if label is None else [label]
    is_label_open = not labels and not columns.unlabelled
    if is_label_open:
        labels = _one_hot_columns(table, header, rows, free)
        free = [at for at in free if at not in labels]
    if group is None:
        group = _headed(table, header, free, GROUP_HEADING, "Choose one with --group")
    split = _headed(table, header, free, SPLIT_HEADING, "Keep one")
    free = [at for at in free if at not in (group, split) and not PANDAS_NAMES.fullmatch(header[at])]

    if is_label_open and not labels:
        heading = label_column(table, [header[at] for at in free])
        if heading:
            labels = [header.index(heading)]
        elif len(free) == 1 and file is not None and not _holds_ids(header, rows, free[0]):
            labels = free
        free = [at for at in free if at not in labels]
    if file is None and len(free) == 1:
        file = free.pop()
    if file is None or (is_label_open and not labels and free):
        raise InputError(
            f"{table} needs one column headed 'file' and one column headed 'class', but has "
            f"{listing(header)}. Rename them, or name them with --image, --label and perhaps --group. "
            "If there are no classes, pass --unlabelled."
        )
    if group is None and (heading := object_column([header[at] for at in free])):
        group = header.index(heading)
    if free and group is None:
        note(
            f"Passed over in {table}: {listing(header[at] for at in free)}. If a column names the object "
            "that an image shows, head it 'group' or name it with --group."
        )
    return Layout(file, labels, group, split)


def _without_titles(rows: Rows) -> Rows:
    """Drop the lines above the header, which fill only their first cell."""
    header = next((at for at, (_, cells) in enumerate(rows) if any(cells[1:])), 0)
    if any(_is_image(cell) for _, cells in rows[: header + 1] for cell in cells):
        return rows
    return rows[header:]


def _named(table: Path, header: Sequence[str], typed: str | None, flag: str) -> int | None:
    return None if typed is None else header.index(named_column(table, header, typed, flag))


def _headed(
    table: Path, header: Sequence[str], free: list[int], pattern: re.Pattern[str], remedy: str
) -> int | None:
    found = [at for at in free if pattern.fullmatch(heading_word(header[at]))]
    if len(found) > 1:
        raise InputError(f"{table} has {listing(header[at] for at in found)} for the same thing. {remedy}.")
    return found[0] if found else None


def _column_of_images(rows: Rows, free: list[int]) -> int | None:
    found = [at for at in free if _is_image(rows[0][1][at])]
    return found[0] if len(found) == 1 else None


def _one_hot_columns(table: Path, header: Sequence[str], rows: Rows, free: list[int]) -> list[int]:
    """Find the columns that are one class each. Their headings may be any word, even Target or Set."""
    free = [at for at in free if not PANDAS_NAMES.fullmatch(header[at])]
    binary = binary_columns(rows, free)
    if not is_one_hot(header, rows, binary):
        return []
    others = [header[at] for at in free if at not in binary and any(cells[at] for _, cells in rows)]
    others = [each for each in others if not GROUP_HEADING.fullmatch(heading_word(each))]
    others = [each for each in others if not SPLIT_HEADING.fullmatch(heading_word(each))]
    if label_column(table, others):
        return []
    others = [each for each in others if not is_metadata(each)]
    if others:
        raise InputError(
            f"{table} has a column for each of {listing(header[at] for at in binary)}. If those are the "
            f"classes, remove {listing(others)}. Otherwise name the column of classes with --label."
        )
    return binary


def _holds_ids(header: Sequence[str], rows: Rows, at: int) -> bool:
    return is_metadata(header[at]) and not may_be_labels([cells[at] for _, cells in rows])


def _is_image(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in SUFFIXES
