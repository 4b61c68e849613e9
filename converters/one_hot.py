"""Tables with a column of zeros and ones for each class, as Roboflow and some of Kaggle's sets have."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from fastood.converters.columns import LABEL_HEADINGS, heading_word
from fastood.converters.csv_rows import Rows, as_it_reads, loose_spelling
from fastood.converters.labels import without_decimals
from fastood.system.errors import InputError, listing

BITS = {"0": False, "1": True, "false": False, "true": True}
NO_CLASS_HEADINGS = ("unlabeled", "unlabelled")  # Roboflow's column of the images that have no class.


def binary_columns(rows: Rows, columns: Sequence[int]) -> list[int]:
    """Find the columns that hold mostly zeros and ones, so that a slip in one is reported."""
    found = []
    for at in columns:
        counts = Counter(cells[at] for _, cells in rows if cells[at])
        bits = sum(count for cell, count in counts.items() if _bit(cell) is not None)
        if bits > counts.total() / 2:
            found.append(at)
    return found


def is_one_hot(header: Sequence[str], rows: Rows, columns: Sequence[int]) -> bool:
    """Tell whether these binary columns are classes, and not a binary label beside some flags."""
    if len(columns) < 2:
        return False
    is_single = [len(_marked(cells, columns)) == 1 for _, cells in rows]
    for at in columns:
        word = heading_word(header[at])
        if word in LABEL_HEADINGS[0] and not (len(columns) > 2 and all(is_single)):
            return False
        if any(word in words for words in LABEL_HEADINGS):
            # Flags do not follow a label. Other classes are marked just where this one is not.
            votes = Counter(zip((_bit(cells[at]) for _, cells in rows), is_single, strict=True))
            if any(votes[bit, False] >= max(votes[bit, True], 1) for bit in (False, True)):
                return False
    return True


def one_hot_labels(table: object, header: Sequence[str], rows: Rows, columns: Sequence[int]) -> list[str]:
    """Give the heading that each row marks, or "" if it marks no class."""
    labels = []
    unmarked = []
    for line, cells in rows:
        for at in columns:
            if _bit(cells[at]) is None:
                raise InputError(
                    f"{table}, line {line}: {header[at]!r} is {cells[at]!r}, but should be 0 or 1. "
                    "Correct it, or take one column for the label with --label."
                )
        names = [as_it_reads(header[at]) for at in _marked(cells, columns)]
        if not names:
            unmarked.append(line)
        names = [name for name in names if name.casefold() not in NO_CLASS_HEADINGS]
        if len(names) > 1:
            raise InputError(
                f"{table}, line {line} has the classes {listing(names)}, but an image has one. "
                "Correct the row, or take one column for the label with --label."
            )
        labels.append(names[0] if names else "")
    if len(unmarked) > max(Counter(filter(None, labels)).values(), default=0):
        raise InputError(
            f"{table}: {len(unmarked):,} rows, such as line {unmarked[0]}, mark none of the classes. "
            "If they are a class, give it a column. Otherwise remove them, or take one column with --label."
        )
    return labels


def _marked(cells: Sequence[str], columns: Sequence[int]) -> list[int]:
    return [at for at in columns if _bit(cells[at])]


@lru_cache(maxsize=256)
def _bit(cell: str) -> bool | None:
    """A person leaves the cells of the other classes empty."""
    return BITS.get(without_decimals(loose_spelling(cell))) if cell else False
