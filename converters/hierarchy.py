"""The hierarchy table: a header of level names, coarsest first, and a row for each class."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from fastood.beton.catalog import ClassPath
from fastood.converters.csv_rows import PANDAS_NAMES, Rows, as_it_reads, loose_spelling, read_rows
from fastood.converters.labels import without_decimals
from fastood.system.errors import InputError, listing

ID_NAMES = re.compile(r"#|id|idx|no\.?|nr\.?|number|row", re.IGNORECASE)
NOTE_NAMES = re.compile(r"(note|comment|remark)s?", re.IGNORECASE)


def read_hierarchy(table: Path, classes: Sequence[str]) -> tuple[ClassPath, list[ClassPath]]:
    """The level names, and the path of each of `classes`. The table may list more classes than those."""
    rows = read_rows(table)
    if not rows:
        raise InputError(f"{table} is empty. It needs a header of level names and a row for each class.")
    _check_class_column(table, rows, classes)
    rows = _without_row_numbers(rows)
    (header_line, levels), *entries = rows
    levels = tuple(map(as_it_reads, levels))
    if not all(levels) or len(set(levels)) < len(levels):
        raise InputError(
            f"{table}, line {header_line}: the first row must give each column a level name of its own, "
            f"but it reads {listing(levels)}."
        )
    if notes := [level for level in levels[:-1] if NOTE_NAMES.fullmatch(level)]:
        raise InputError(f"{table}: column {notes[0]!r} would count as a level. Remove it if it holds notes.")
    by_class: dict[str, ClassPath] = {}
    alike: dict[str, str] = {}
    spellings: dict[ClassPath, str] = {}
    for line, cells in entries:
        path = (*map(as_it_reads, cells[:-1]), *cells[-1:])
        if len(path) != len(levels) or not all(path):
            raise InputError(
                f"{table}, line {line}: expected a name for each column of the header ({listing(levels)}), "
                f"found {listing(path)}. Start with the header, fill in every cell, and remove any notes."
            )
        path = (*(alike.setdefault(_bare(name), name) for name in path[:-1]), path[-1])
        if by_class.setdefault(path[-1], path) != path:
            raise InputError(
                f"{table}, line {line}: class {path[-1]!r} already has other parents. "
                "Give each class one row, with its name in the last column."
            )
        # A slip in a group's name would split the group, and so change the levels of held-out classes.
        for depth, name in enumerate(path[:-1]):
            loosely = loose_spelling(_bare(name))
            if (first := spellings.setdefault((*path[:depth], loosely), name)) != name:
                raise InputError(f"{table}, line {line}: {name!r} is {first!r} further up. Spell it one way.")
    by_class = {_bare(name): path for name, path in by_class.items()} | by_class
    if missing := [name for name in classes if name not in by_class and _bare(name) not in by_class]:
        raise InputError(
            f"{table} has no row for {listing(missing)}. Its first row is the header, and its last "
            f"column ({levels[-1]!r}) must name every class folder."
        )
    if len(levels) > 1 and any(path[0] == levels[0] for path in by_class.values()):
        raise InputError(
            f"{table}, line {header_line} reads like a class's row. Add a header of level names."
        )
    _check_order(table, levels, set(by_class.values()))
    return levels, [(*(by_class.get(name) or by_class[_bare(name)])[:-1], name) for name in classes]


def _bare(name: str) -> str:
    """Also drop the joiners that some scripts need, and a whole number's decimals."""
    return without_decimals(as_it_reads("".join(char for char in name if unicodedata.category(char) != "Cf")))


def _without_row_numbers(rows: Rows) -> Rows:
    """pandas, R and spreadsheets put them first. They are no level, since no two classes share one."""
    (header_line, header), *entries = rows
    numbers = [as_it_reads(cells[0]) for _, cells in entries]
    if len(numbers) < 2 or not all(re.fullmatch(r"[0-9]+(\.0?)?", each) for each in numbers):
        return rows
    distinct = len(set(numbers)) == len(numbers)
    if distinct and all(len(cells) == len(header) + 1 for _, cells in entries):  # R gives them no heading.
        header = ("", *header)
    title = as_it_reads(header[0])
    # Tables that pandas has joined repeat their row numbers.
    is_index = PANDAS_NAMES.fullmatch(title) or (distinct and (len(header) > 2 or ID_NAMES.fullmatch(title)))
    if len(header) < 2 or not is_index:
        return rows
    return _without_row_numbers(
        [(line, cells[1:] or ("",)) for line, cells in [(header_line, header), *entries]]
    )


def _check_class_column(table: Path, rows: Rows, classes: Sequence[str]) -> None:
    header, wanted = rows[0][1], set(map(_bare, classes))
    columns = zip_longest(*(cells for _, cells in rows[1:]), fillvalue="")
    holders = [at for at, column in enumerate(columns) if wanted <= set(map(_bare, column))]
    if wanted and holders and holders[-1] < len(header) - 1:
        raise InputError(
            f"{table}: the class folders are named in column {header[holders[-1]]!r}, which must be the "
            f"last. Move {listing(header[holders[-1] + 1 :])} before it if that is a coarser level, or "
            "remove it if it holds notes."
        )


def _check_order(table: Path, levels: ClassPath, paths: set[ClassPath]) -> None:
    """Columns in the wrong order would give held-out classes the wrong levels."""
    for at in range(len(levels) - 2):
        pairs = {path[at : at + 2] for path in paths}
        if len(pairs) == len({first for first, _ in pairs}) > len({second for _, second in pairs}):
            raise InputError(
                f"{table}: column {levels[at]!r} is finer than {levels[at + 1]!r}, which follows it. "
                "Put the coarsest level first, and remove any column of ids or notes."
            )
