"""A table of labels: a row for each image, with its file and class, and perhaps its group and split."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fastood.converters.csv_rows import PANDAS_NAMES, Rows, as_it_reads, read_rows
from fastood.converters.encoding import Sample
from fastood.converters.folder import SPLITS, class_tree
from fastood.converters.writer import ImageSet
from fastood.images.finding import find_images
from fastood.images.opening import SUFFIXES
from fastood.system.errors import InputError, listing
from fastood.system.names import canonical
from fastood.system.terminal import note

# Matched against a heading in lower case, without spaces and underscores.
HEADINGS = {
    "file": re.compile("(file|image|img|photo|picture)s?(file|name|path|id)?|path"),
    "class": re.compile("(class|label|category)(name)?|classes|labels|target"),
    "group": re.compile("groups?(id|name)?"),
    "split": re.compile("split|subset|set"),
}
NOTHING = {"", "na", "n/a", "nan", "null", "#n/a"}  # As R, pandas and spreadsheets write an empty group.


class Entry(NamedTuple):
    line: int
    name: str
    file: Path
    label: str
    group: str
    split: str


def table_images(
    table: Path, root: Path, hierarchy: Path | None = None
) -> tuple[ImageSet, dict[str, ImageSet]]:
    """All the images in the table's order, and those of each split that it names."""
    entries = _entries(table, root)
    classes = sorted({entry.label for entry in entries})
    if missing := [name for name in classes if name.casefold() in NOTHING]:
        note(
            f"Warning: {listing(missing)} counts as a class. If it marks a missing label, remove those rows."
        )
    levels, paths = class_tree(classes, hierarchy)
    labels = {name: at for at, name in enumerate(classes)}

    def images(own: list[Entry]) -> ImageSet:
        samples = [Sample(each.name, each.file, labels[each.label], group=each.group) for each in own]
        return ImageSet(samples, len(samples), paths, levels)

    splits = dict.fromkeys(entry.split for entry in entries if entry.split)
    return images(entries), {
        name: images([each for each in entries if each.split == name]) for name in splits
    }


def _entries(table: Path, root: Path) -> list[Entry]:
    if len(rows := read_rows(table)) < 2:
        raise InputError(f"{table} has no images. It needs a header, such as file,class, and a row for each.")
    (_, header), *rows = rows
    if all(len(cells) == len(header) + 1 for _, cells in rows):  # R gives its row names no heading.
        header = ("", *header)
    columns, locate = _columns(table, header, rows), _locator(root)
    by_file: dict[Path, Entry] = {}
    for line, cells in rows:
        where = f"{table}, line {line}"
        if len(cells) > len(header):
            raise InputError(
                f"{where} has more cells than the header. Put quotes around a name with a comma."
            )
        own = dict.fromkeys(HEADINGS, "") | {key: cells[at] for key, at in columns.items() if at < len(cells)}
        label, group, split = (as_it_reads(own[key]) for key in ("class", "group", "split"))
        if not own["file"] or not label:
            raise InputError(f"{where} lacks its file or its class. Fill it in, or remove the row.")
        if "split" in columns and split.casefold() not in SPLITS:
            raise InputError(f"{where}: the split is {split!r}, but should be train, val or test.")
        group = "" if group.casefold() in NOTHING else group
        entry = Entry(line, *locate(own["file"], where), label, group, SPLITS.get(split.casefold(), ""))
        if (first := by_file.setdefault(entry.file, entry))[3:] != entry[3:]:
            raise InputError(
                f"{where}: line {first.line} says otherwise of {entry.name}. Keep one of the two."
            )
    _check_groups(table, list(by_file.values()))
    return list(by_file.values())


def _columns(table: Path, header: Sequence[str], rows: Rows) -> dict[str, int]:
    if any(map(_is_image, header)):
        raise InputError(f"{table} begins with an image's row. Put a header above it, such as file,class.")
    words = [re.sub(r"[\W_]", "", as_it_reads(each).casefold()) for each in header]
    found = {
        key: [at for at, word in enumerate(words) if like.fullmatch(word)] for key, like in HEADINGS.items()
    }
    if len(with_images := [at for at, cell in enumerate(rows[0][1]) if _is_image(cell)]) == 1:
        found["file"] = with_images
    taken = {at for places in found.values() for at in places}
    others = [at for at, each in enumerate(header) if at not in taken and not PANDAS_NAMES.fullmatch(each)]
    for key in ("class", "file"):
        if not found[key] and len(others) == 1:
            found[key], others = others, []
    for key, places in found.items():
        if len(places) > 1 or (not places and key in ("file", "class")):
            raise InputError(
                f"{table} needs one column headed {key!r}, and no other like it, but has {listing(header)}."
            )
    if others:
        note(
            f"Passed over in {table}: {listing(header[at] for at in others)}. If a column names the object "
            "that an image shows, head it 'group'."
        )
    return {key: places[0] for key, places in found.items() if places}


def _is_image(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in SUFFIXES


def _locator(root: Path) -> Callable[[str, str], tuple[str, Path]]:
    """Finds a cell's name and file. The cell may leave out the folders or the suffix."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Check the path.")
    by_ending: dict[str, set[str]] = defaultdict(set)

    def locate(cell: str, where: str) -> tuple[str, Path]:
        name = os.path.normpath(cell.replace("\\", "/"))
        if os.path.isfile(root / name):  # noqa: PTH113 (it bears a name that is too long)
            return name, root / name
        if not by_ending:
            for each in find_images(root):
                path = PurePosixPath(canonical(each).casefold())
                for ending in (path, path.with_suffix(""), path.name, path.stem):
                    by_ending[str(ending)].add(each)
        matches = sorted(by_ending.get(canonical(as_it_reads(name)).casefold(), ()))
        if not matches:
            raise InputError(f"{where}: {root} has no {cell!r}. Correct the row, or name the images' folder.")
        if len(matches) > 1:
            raise InputError(f"{where}: {cell!r} could be {listing(matches, 3)}. Give its whole path.")
        return matches[0], root / matches[0]

    return locate


def _check_groups(table: Path, entries: list[Entry]) -> None:
    firsts: dict[str, Entry] = {}
    for entry in entries:
        if entry.group and (first := firsts.setdefault(entry.group, entry)).split != entry.split:
            raise InputError(
                f"{table}, lines {first.line} and {entry.line}: group {entry.group!r} is in both "
                f"{first.split} and {entry.split}. Keep it in one, or remove the split column to have the "
                "groups split for you."
            )
