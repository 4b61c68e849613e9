"""A table as a spreadsheet, pandas or a person has saved it."""

import csv
import io
import re
from pathlib import Path

from fastood.system.errors import InputError
from fastood.system.files import read_text
from fastood.system.names import canonical

DELIMITERS = ",;\t|"
# Soft hyphens, zero-width spaces and marks of direction, which come along with pasted text.
INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
PANDAS_NAMES = re.compile(r"|index|unnamed: \d+", re.IGNORECASE)

Rows = list[tuple[int, tuple[str, ...]]]  # Line numbers and cells.


def as_it_reads(name: str) -> str:
    return canonical(" ".join(INVISIBLE.sub("", name).split()))


def read_rows(table: Path) -> Rows:
    """Without the empty rows and columns that spreadsheets leave."""
    # Excel's hint of the delimiter, which the header shows as well.
    text = re.sub(r"\Asep=.$", "", read_text(table), flags=re.MULTILINE)
    header = next((line for line in text.split("\n") if line.strip()), "")
    delimiter = max(
        DELIMITERS, key=lambda candidate: len(next(csv.reader([header[:1000]], delimiter=candidate)))
    )
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [canonical(cell.strip()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{table}, line {reader.line_num}: {error}. Save the table as CSV.") from None
    used = {column for _, cells in rows for column, cell in enumerate(cells) if cell}
    return [
        (line, tuple(cell for column, cell in enumerate(cells) if column in used))
        for line, cells in rows
        if any(cells)
    ]
