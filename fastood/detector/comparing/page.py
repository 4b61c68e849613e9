"""Two detectors side by side: in the terminal, and as a page with pictures."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from fastood.detector.comparing.answers import Answers, TwoDetectors
from fastood.detector.scanning.page import Shown
from fastood.reporting.html import render
from fastood.reporting.table import MISSING, Block, Table, section, share
from fastood.reporting.terminal import print_blocks
from fastood.system.errors import counted, listing

MOST_LISTED, MOST_SHOWN, MOST_CLASSES = 10, 60, 100  # The first two of each kind of change.
RIGHT = (
    "An answer is right if the image passes as its class or, where the detector lacks that class, is stopped."
)


def print_comparison(both: TwoDetectors) -> None:
    blocks: list[Block] = [_lead(both), *_tables(both)]
    if changes := both.changes():
        sections = [
            section(
                f"{kind}: {len(rows):,}",
                [
                    [both.names[row], both.old.said[row], both.new.said[row]]
                    for row in _spread(rows, MOST_LISTED)
                ],
            )
            for kind, rows in changes.items()
        ]
        is_cut = max(map(len, changes.values())) > MOST_LISTED
        note = f"At most {MOST_LISTED} of a kind are listed. --output FILE.html shows more." if is_cut else ""
        blocks.append(Table("Answers that changed", ["Change", "Image", "Old", "New"], sections, 4, note))
    print_blocks([*blocks, *(f"Warning: {each}" for each in _warnings(both))])


def render_comparison(both: TwoDetectors, picture: Callable[[int], bytes]) -> str:
    def shown(row: int) -> Shown:
        caption = f"{both.labels[row]}\nold: {both.old.said[row]}\nnew: {both.new.said[row]}"
        return Shown(picture(row), caption, both.names[row])

    return render(
        Path(__file__).with_name("compare.html"),
        title=f"{both.old.run} (old) and {both.new.run} (new)",
        lead=_lead(both),
        warnings=list(_warnings(both)),
        tables=_tables(both),
        galleries=[
            (kind, len(rows), list(map(shown, _spread(rows, MOST_SHOWN))))
            for kind, rows in both.changes().items()
        ],
    )


def _spread(rows: np.ndarray, most: int) -> list[int]:
    """The images are in the order of their classes, and each class should be seen."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)].tolist()


def _lead(both: TwoDetectors) -> list[str]:
    """Which is better on all the images, and then on each part of them."""
    old, new, total = both.old, both.new, len(both.labels)
    ahead, behind = (new, old) if new.right.sum() >= old.right.sum() else (old, new)
    counts = f"right on {ahead.right.sum():,} of {counted(total, 'image')}"
    counts += f", and {behind.run} on {behind.right.sum():,}"
    if both.differ_beyond_noise():
        lines = [f"{ahead.run} is better: it is {counts}."]
    else:
        lines = [f"Neither is clearly better: {ahead.run} is {counts}."]
    if (only := behind.knows & ~ahead.knows).any():  # To name a class is harder than to stop it.
        lines[0] += f" But only {behind.run} can name {listing(np.unique(both.labels[only]).tolist(), 3)}."
    parts = {
        "both know": old.knows & new.knows,
        f"only {new.run} knows": new.knows & ~old.knows,
        f"only {old.run} knows": old.knows & ~new.knows,
        "neither knows": ~old.knows & ~new.knows,
    }
    for who, rows in parts.items():
        if rows.any():
            gained, lost = (rows & new.right & ~old.right).sum(), (rows & old.right & ~new.right).sum()
            names = "" if who == "both know" else f" ({listing(np.unique(both.labels[rows]).tolist())})"
            lines.append(
                f"Of the {counted(rows.sum(), 'image')} of classes that {who}{names}, {_deed(new, rows)} and "
                f"{_deed(old, rows)}: {gained:,} gained and {lost:,} lost."
            )
    return [*lines, RIGHT]


def _deed(own: Answers, rows: np.ndarray) -> str:
    return f"{own.run} {'names' if own.knows[rows].all() else 'stops'} {own.right[rows].sum():,}"


def _tables(both: TwoDetectors) -> list[Table]:
    def figures(marks: Callable[[Answers], np.ndarray], known: bool = True) -> list[str]:
        cells = []
        for own in (both.old, both.new):
            among = own.knows == known
            cells.append(f"{marks(own)[among].sum():,} of {among.sum():,}" if among.any() else MISSING)
        return cells

    def by_class(name: str) -> list[str]:
        rows = both.labels == name
        cells = [
            share(own.right[rows].sum(), rows.sum()) + ("" if own.knows[rows][0] else " stopped")
            for own in (both.old, both.new)
        ]
        return [name, f"{rows.sum():,}", *cells]

    names, which = np.unique(both.labels, return_inverse=True)
    change = np.bincount(which, both.new.right * 1 - both.old.right)
    listed = names[np.sort(np.argsort(-np.abs(change), kind="stable")[:MOST_CLASSES])].tolist()
    note = f"Of {len(names):,} classes, these changed most." if len(listed) < len(names) else ""
    fates = [
        ["Known, and named rightly", *figures(lambda own: own.right)],
        ["Known, but given another class", *figures(lambda own: own.passed & ~own.right)],
        ["Known, but stopped", *figures(lambda own: ~own.passed)],
        ["New to it, and stopped", *figures(lambda own: ~own.passed, known=False)],
    ]
    return [
        Table("What each detector did", ["Images", "Old", "New"], [fates]),
        Table(
            "Right answers in each class",
            ["Class", "Images", "Old", "New"],
            [list(map(by_class, listed))],
            note=note,
        ),
    ]


def _warnings(both: TwoDetectors) -> Iterator[str]:
    for own in (both.old, both.new):
        if not own.knows.any():
            yield f"{own.run} knows none of these classes. If it should, check the folders' names."
