"""The hierarchy table: a header of level names, coarsest first, and a row for each class."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from fastood.beton.catalog import ClassPath
from fastood.system.errors import InputError, listing
from fastood.system.files import read_text
from fastood.system.names import canonical

DELIMITERS = ",;\t|"


def read_hierarchy(table: Path, classes: Sequence[str]) -> tuple[ClassPath, list[ClassPath]]:
    """The level names, and the path of each of `classes`. The table may list more classes than those."""
    rows = _rows(table)
    if not rows:
        raise InputError(f"{table} is empty. It needs a header of level names and a row for each class.")
    (header_line, levels), *entries = rows
    if not all(levels) or len(set(levels)) < len(levels):
        raise InputError(
            f"{table}, line {header_line}: the first row must give each column a level name of its own, "
            f"but it reads {listing(levels)}."
        )
    by_class: dict[str, ClassPath] = {}
    spellings: dict[ClassPath, str] = {}
    for line, path in entries:
        if len(path) != len(levels) or not all(path):
            raise InputError(
                f"{table}, line {line}: expected a name for each column of the header ({listing(levels)}), "
                f"found {listing(path)}. Start with the header, and fill in every cell."
            )
        if by_class.setdefault(path[-1], path) != path:
            raise InputError(
                f"{table}, line {line}: class {path[-1]!r} already has other parents. "
                "Give each class one row, with its name in the last column."
            )
        # A slip in a group's name would split the group, and so change the levels of held-out classes.
        for depth, name in enumerate(path[:-1]):
            loosely = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if (first := spellings.setdefault((*path[:depth], loosely), name)) != name:
                raise InputError(f"{table}, line {line}: {name!r} is {first!r} further up. Spell it one way.")
    if missing := [name for name in classes if name not in by_class]:
        raise InputError(
            f"{table} has no row for {listing(missing)}. Its first row is the header, and its last "
            f"column ({levels[-1]!r}) must name every class folder."
        )
    if len(levels) > 1 and any(path[0] == levels[0] for path in by_class.values()):
        raise InputError(
            f"{table}, line {header_line} reads like a class's row. Add a header of level names."
        )
    return levels, [by_class[name] for name in classes]


def _rows(table: Path) -> list[tuple[int, ClassPath]]:
    """Line numbers and cells, without the empty rows and columns that spreadsheets leave."""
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
