"""A table as a spreadsheet, pandas or a person has saved it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from fastood.system.errors import InputError
from fastood.system.files import read_text
from fastood.system.names import canonical

DELIMITERS = ",;\t|"
# Soft hyphens, zero-width spaces and marks of direction, which come along with pasted text, and NULs.
INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
PANDAS_NAMES = re.compile(r"|index|unnamed: \d+", re.IGNORECASE)

Rows = list[tuple[int, tuple[str, ...]]]  # Line numbers and cells.


def as_it_reads(name: str) -> str:
    return canonical(" ".join(INVISIBLE.sub("", name).split()))


def loose_spelling(name: str) -> str:
    """Give a form in which a name and its likely slips are equal."""
    return as_it_reads(unicodedata.normalize("NFKC", name)).casefold().rstrip(".")


def read_rows(table: Path, has_columns: bool = False) -> Rows:
    """Read a table, without the empty rows and columns and the repeated headers that spreadsheets leave.

    If it probably `has_columns`, a first line without a delimiter is taken for a title.
    """
    # Excel's hint of the delimiter, which the header shows as well.
    text = re.sub(r"\Asep=.$", "", read_text(table), flags=re.MULTILINE)
    rows = list(_parsed(table, text, _delimiter(text, has_columns)))
    used = {column for _, cells in rows for column, cell in enumerate(cells) if cell}
    rows = [
        (line, tuple(cell for column, cell in enumerate(cells) if column in used))
        for line, cells in rows
        if any(cells)
    ]
    return rows[:1] + [(line, cells) for line, cells in rows[1:] if cells != rows[0][1] or len(cells) == 1]


def _delimiter(text: str, has_columns: bool) -> str:
    lines = (line for line in io.StringIO(text) if line.strip())
    if has_columns:
        lines = (line for line in lines if not set(DELIMITERS).isdisjoint(line))
    header = next(lines, "")
    return max(DELIMITERS, key=lambda candidate: len(next(csv.reader([header[:1000]], delimiter=candidate))))


def _parsed(table: Path, text: str, delimiter: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    # The strict reader would refuse the spaces with which people line up their columns.
    text = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    lines = text.split("\n")
    separator = delimiter + " " if delimiter + " " in lines[0] else delimiter
    start = 1
    try:
        for cells in reader:
            if any(_is_row(line, separator, len(cells)) for line in lines[start : reader.line_num]):
                raise InputError(
                    f"{table}, line {start}: a quote takes the rows up to line {reader.line_num} "
                    "into one cell. Remove the quote, or the line breaks in that cell."
                )
            yield start, tuple(canonical(cell.strip()) for cell in cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{table}, line {start}: a quote is not closed at the end of its cell ({error}). "
            "Close or remove it, or save the table as CSV again."
        ) from None


def _is_row(line: str, separator: str, width: int) -> bool:
    """Tell a row that two stray quotes enclose from a further line of a note, whose commas have spaces."""
    return len(re.findall(re.escape(separator) + "(?! )", line)) >= width - 1
