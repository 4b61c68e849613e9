"""A scan in words: in the terminal, and as a page with pictures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fastood.detector.scanning.shift import UNFAMILIAR
from fastood.metrics.thresholds import KNOWN, SEMANTIC_OOD, TRUE_OOD
from fastood.reporting.html import render
from fastood.reporting.table import Table, share
from fastood.reporting.terminal import print_block
from fastood.system.errors import counted
from fastood.system.terminal import console, printable

FEW_IMAGES = 20
ADVICE = {
    "nothing": "A kind with fewer than about ten images, or one very like a known class, can go unnoticed.",
    "new_kind": (
        "Look through each group's folder and delete what does not belong. Then give it a name, move it "
        "among the class folders, and run: fastood build PHOTOS NEW_RUN --from RUN"
    ),
    "unrelated": "They are not one kind of thing, so they make no class. Find out how they came here.",
    "many_stopped": "Look through them. They may be defects of several sorts, or new kinds that are rare.",
    "shift": (
        "If the camera or the light has changed by accident, put it right. If the change is to stay, sort "
        "some of these images into the class folders and run: fastood build PHOTOS NEW_RUN --from RUN. "
        "New thresholds alone would stop the false alarms too, but would let most new kinds pass."
    ),
}

Found = Mapping[str, Any]  # What scan.json holds.


class Shown(NamedTuple):
    jpeg: bytes
    caption: str
    name: str


class Suspects(NamedTuple):
    fresh: list[Shown]
    nearest: list[Shown]


def headline(found: Found) -> str:
    images, groups = counted(found["images"], "image"), [len(each["images"]) for each in found["groups"]]
    if found["shift"]:
        change = f"{' and '.join(found['shift'])} than the known ones"
        if found["shift"] == [UNFAMILIAR]:
            change = "unfamiliar, as with another camera or only new things"
        return (
            f"A shift: most of these {images} are {change}. That would hide any new kind, so none was sought."
        )
    if len(groups) == 1:
        return f"A new kind: {groups[0]:,} of these {images} resemble each other, and no known class."
    if groups:
        return f"New kinds: {sum(groups):,} of these {images} form {len(groups)} groups, like no known class."
    if found["finding"] == "unrelated":
        return f"Unrelated images: {found['verdicts'][TRUE_OOD]:,} of {images}, like nothing that it knows."
    if found["finding"] == "many_stopped":
        stopped = found["images"] - found["verdicts"][KNOWN]
        return f"More were stopped than usual: {stopped:,} of {images}, but they form no new kind."
    few = ", though so few cannot show a new kind or a shift" if found["images"] < FEW_IMAGES else ""
    return f"Nothing unusual in {images}{few}."


def print_scan(found: Found, output: Path) -> None:
    console().print(printable(found["summary"]), soft_wrap=True)
    print_block(_totals(found))
    if found["groups"]:
        rows = [
            [
                str(output / "groups" / str(number)),
                _taken_for(each),
                f"{len(each['images']):,}",
                f"{each['stopped']:,}",
            ]
            for number, each in enumerate(found["groups"], 1)
        ]
        print_block(
            Table("Groups, the likeliest first", ["Folder", "Taken for", "Images", "Stopped"], [rows], 2)
        )
    print_block(ADVICE[found["finding"]])


def render_scan(found: Found, folder: str, groups: list[Suspects], oddities: list[Suspects]) -> str:
    """After a shift, `groups` has one sample of all the images."""
    headings = [
        (
            f"Group {number}: {counted(len(each['images']), 'image')}",
            f"They were taken for {_taken_for(each)}, and {each['stopped']:,} of them were stopped. "
            f"Copies are in groups/{number}.",
        )
        for number, each in enumerate(found["groups"], 1)
    ] or [("Then and now", "A sample, from the lowest score to the highest.")]
    return render(
        Path(__file__).with_name("scan.html"),
        title=f"Scan of {folder}",
        found=found,
        totals=_totals(found),
        advice=ADVICE[found["finding"]],
        groups=list(zip(headings, groups, strict=False)),
        oddities=oddities,
    )


def _totals(found: Found) -> list[str]:
    verdicts, total = found["verdicts"], found["images"]
    stopped = f"So {share(total - verdicts[KNOWN], total)} were stopped."
    if usual := found["usually_stopped"]:
        stopped += f" Of known images, {usual[0]:.1%} to {usual[1]:.1%} usually are."
    lines = [
        f"{verdicts[KNOWN]:,} passed as known, {verdicts[SEMANTIC_OOD]:,} looked like a new kind, and "
        f"{verdicts[TRUE_OOD]:,} looked unrelated.",
        stopped,
    ]
    if skipped := found["skipped"]:
        lines.append(f"{counted(len(skipped), 'file')} could not be read.")
    return lines


def _taken_for(group: Found) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in list(group["taken_for"].items())[:3])
