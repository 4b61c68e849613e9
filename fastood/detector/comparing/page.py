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
    """By the classes that both know: to name a class is harder than to stop it."""
    old, new = both.old, both.new
    lines = ["The two detectors share no class of these images."]
    if total := (shared := old.knows & new.knows).sum():
        gained, lost = (shared & new.right & ~old.right).sum(), (shared & old.right & ~new.right).sum()
        verdict = "beyond noise" if both.differ_beyond_noise(shared) else "within noise"
        lines = [
            f"In the classes that both know, {new.run} gets {share(new.right[shared].sum(), total)} right, "
            f"against {share(old.right[shared].sum(), total)} for {old.run}.",
            f"Of those {counted(total, 'image')} it gains {gained:,} and loses {lost:,}, which is {verdict}.",
        ]
    for own, other in ((new, old), (old, new)):
        if total := (only := own.knows & ~other.knows).sum():
            named, stopped = (share(each.right[only].sum(), total) for each in (own, other))
            lines.append(
                f"Only {own.run} knows {listing(np.unique(both.labels[only]))}. It names {named} of those "
                f"images, and {other.run} stops {stopped}."
            )
    return [*lines, RIGHT]


def _tables(both: TwoDetectors) -> list[Table]:
    def part(marks: np.ndarray, among: np.ndarray) -> str:
        return f"{share(marks[among].sum(), among.sum())} of {among.sum():,}" if among.any() else MISSING

    def figures(own: Answers) -> list[str]:
        return [
            own.run,
            part(own.right, own.knows),
            part(own.passed & ~own.right, own.knows),
            part(~own.passed, own.knows),
            part(~own.passed, ~own.knows),
        ]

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
    header = ["Run", "Known: right", "Known: wrong class", "Known: stopped", "Other classes: stopped"]
    return [
        Table(
            "Each detector, by the classes that it knows", header, [[figures(both.old), figures(both.new)]]
        ),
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
