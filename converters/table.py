"""A table of labels: a row for each image, with its file and class, and perhaps its group and split."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from fastood.converters.classes import labelling
from fastood.converters.columns import Columns
from fastood.converters.csv_rows import Rows, as_it_reads
from fastood.converters.encoding import Sample
from fastood.converters.labels import check_labels, class_names, group_name, label_text
from fastood.converters.locating import Locator, is_one_path
from fastood.converters.one_hot import one_hot_labels
from fastood.converters.split_names import SPLITS, check_groups_apart, chosen_splits, usual_split
from fastood.converters.table_columns import Layout, find_layout, header_and_rows
from fastood.converters.writer import ImageSet
from fastood.system.errors import InputError


class Entry(NamedTuple):
    line: int
    cell: str
    name: str
    label: str | None
    group: str
    split: str


def table_images(
    table: Path, root: Path, columns: Columns, hierarchy: Path | None = None
) -> tuple[ImageSet, dict[str, ImageSet]]:
    """Give all the images of a labelled table in its order, and those of its train, val and test rows."""
    entries = _entries(table, root, columns)
    if all(entry.label is None for entry in entries):
        raise InputError(f"{table} gives no image a class. Add a column headed 'class'.")
    for entry in entries:
        if entry.split and entry.split.casefold() not in SPLITS:
            raise InputError(
                f"{table}, line {entry.line}: the split is {entry.split!r}, but should be train, val or test."
            )
    everything = _image_set(table, root, entries, hierarchy)
    splits = [usual_split(entry.split) for entry in entries]
    names = dict.fromkeys(filter(None, splits))
    return everything, {name: _subset(everything, [each == name for each in splits]) for name in names}


def table_split(
    table: Path, root: Path, columns: Columns, split: str | None, hierarchy: Path | None
) -> ImageSet:
    """Give the images that `--split` takes. They are numbered by the classes of the whole table."""
    entries = _entries(table, root, columns)
    chosen = chosen_splits(table, (entry.split for entry in entries), split)
    return _subset(_image_set(table, root, entries, hierarchy), [entry.split in chosen for entry in entries])


def _image_set(table: Path, root: Path, entries: list[Entry], hierarchy: Path | None) -> ImageSet:
    rows = [entry.label for entry in entries]
    classes = sorted({name for name in rows if name is not None})
    paths, levels, labels = labelling(table, rows, classes, hierarchy, trusted=False)
    samples = []
    for entry, label in zip(entries, labels.tolist(), strict=True):
        samples.append(Sample(entry.name, root / entry.name, label, group=entry.group))
    return ImageSet(samples, len(samples), paths, levels)


def _subset(images: ImageSet, is_kept: list[bool]) -> ImageSet:
    samples = list(compress(images.samples, is_kept))
    return replace(images, samples=samples, count=len(samples))


def _entries(table: Path, root: Path, columns: Columns) -> list[Entry]:
    header, rows = header_and_rows(table)
    layout = find_layout(table, header, rows, columns)
    labels = _labels(table, header, rows, layout)
    locator = Locator(root, [cells[layout.file] for _, cells in rows])
    by_file: dict[Path, Entry] = {}
    for (line, cells), label in zip(rows, labels, strict=True):
        where = f"{table}, line {line}"
        cell = cells[layout.file]
        if not cell:
            raise InputError(f"{where} lacks its file. Fill it in, or remove the row.")
        split = "" if layout.split is None else as_it_reads(cells[layout.split])
        if layout.split is not None and not split:
            raise InputError(f"{where} lacks its split. Fill it in, or remove the row.")
        group = "" if layout.group is None else group_name(cells[layout.group])
        entry = Entry(line, cell, locator.locate(cell, where), label, group, split)
        first = by_file.setdefault(root / entry.name, entry)
        if first is entry:
            continue
        if not is_one_path(first.cell, cell):
            raise InputError(
                f"{where}: {cell!r} and line {first.line}'s {first.cell!r} both lead to {entry.name}. "
                "Give each image's own path, or remove one of the rows."
            )
        if (first.label, first.group, usual_split(first.split)) != (label, group, usual_split(split)):
            raise InputError(
                f"{where}: line {first.line} says otherwise of {entry.name}. Keep one of the two."
            )
    entries = list(by_file.values())
    check_groups_apart(table, [entry.group for entry in entries], [entry.split for entry in entries])
    return entries


def _labels(table: Path, header: Sequence[str], rows: Rows, layout: Layout) -> Sequence[str | None]:
    if not layout.labels:
        return [None] * len(rows)
    if len(layout.labels) > 1:
        return [name or None for name in one_hot_labels(table, header, rows, layout.labels)]
    column = layout.labels[0]
    texts = [label_text(as_it_reads(cells[column]), f"{table}, line {line}") for line, cells in rows]
    if not any(texts):
        raise InputError(
            f"{table}, line {rows[0][0]} lacks its file or its class, and no row has a class. "
            "Name the column of classes with --label, or pass --unlabelled."
        )
    check_labels(table, texts)
    return class_names(table, texts)
