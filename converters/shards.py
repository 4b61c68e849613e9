"""What the converters of sharded data share: naming the classes, and choosing among the rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from fastood.beton.catalog import UNLABELLED
from fastood.converters.classes import (
    check_spellings,
    class_tree,
    distinct_names,
    drawn,
    excluded,
    note_classless,
    ordered_classes,
)
from fastood.converters.encoding import Sample
from fastood.converters.labels import BadLabel, check_labels, class_name
from fastood.converters.shard_files import ShardFiles
from fastood.converters.split_names import ALL, check_groups_apart, chosen_splits
from fastood.converters.writer import ImageSet
from fastood.images.opening import ImageSource
from fastood.system.errors import InputError
from fastood.system.files import read_text
from fastood.system.names import canonical
from fastood.system.terminal import note

NAMES_FILE = "classnames.txt"


@dataclass(frozen=True)
class Shard:
    """Each of the three lists has a text for each row, which is "" where the row has no such value."""

    path: Path
    labels: list[str]
    groups: list[str]
    splits: list[str]
    names: Sequence[str]  # The classes that the labels' numbers stand for, if the source names them.
    read: Callable[[np.ndarray], Iterable[tuple[str, ImageSource]]]  # The rows that a mask keeps, by name.


@dataclass(frozen=True)
class Choice:
    """The options that choose among a source's images."""

    split: str | None = None
    hierarchy: Path | None = None
    exclude: Sequence[str] = ()
    sample: int | None = None
    seed: int = 0


def sharded_images(source: Path, files: ShardFiles, shards: Sequence[Shard], choice: Choice) -> ImageSet:
    rows = [name for shard in shards for name in _classes_of_rows(shard)]
    groups = [group for shard in shards for group in shard.groups]
    in_split = _in_split(source, files, shards, groups, choice.split)
    declared = list(dict.fromkeys(name for shard in shards for name in shard.names))
    if not declared:
        check_labels(source, [label for shard in shards for label in shard.labels])

    present = {name for name in compress(rows, in_split) if name is not None}
    classes = ordered_classes(present, declared)
    left_out = excluded(source, choice.exclude, classes)
    classes = [name for name in classes if name not in left_out]
    if not choice.hierarchy and not present <= set(declared):  # ImageNet declares Cardigan and cardigan.
        check_spellings(source, classes)
    levels, paths = class_tree(source, classes, choice.hierarchy)

    numbers = {name: label for label, name in enumerate(classes)}
    labels: dict[str | None, int] = {None: UNLABELLED}
    labels.update({name: numbers[canonical(name)] for name in present if canonical(name) in numbers})
    allowed = np.flatnonzero(in_split & np.array([name in labels for name in rows], bool))
    is_kept = np.zeros(len(rows), bool)
    is_kept[allowed[drawn(source, len(allowed), choice.sample, choice.seed)]] = True

    note_classless(list(compress(rows, is_kept)))

    def samples() -> Iterator[Sample]:
        start = 0
        for shard in shards:
            mask = is_kept[start : start + len(shard.labels)]
            if mask.any():
                kept = (start + np.flatnonzero(mask)).tolist()
                for row, (name, image) in zip(kept, shard.read(mask), strict=True):
                    yield Sample(name, image, labels[rows[row]], group=groups[row])
            start += len(mask)

    return ImageSet(samples(), int(is_kept.sum()), paths, levels)


def listed_class_names(files: ShardFiles) -> list[str]:
    """Read the names beside the shards, or above each split's folder, where CLIP Benchmark keeps them."""
    folder = next(iter(files.paths.values())).absolute().parent
    for file in (folder / NAMES_FILE, folder.parent / NAMES_FILE):
        if file.is_file():
            note(f"The classes are named by {file}.")
            return distinct_names([line.strip() for line in read_text(file).rstrip().splitlines()])
    return []


def _classes_of_rows(shard: Shard) -> list[str | None]:
    try:
        classes = {label: class_name(label, shard.names) for label in dict.fromkeys(shard.labels)}
    except BadLabel as fault:
        raise InputError(f"{shard.path}: {fault}") from None
    return [classes[label] for label in shard.labels]


def _in_split(
    source: Path, files: ShardFiles, shards: Sequence[Shard], groups: list[str], wanted: str | None
) -> np.ndarray:
    """Mark the rows that --split takes. A split column counts unless the shards' names show several."""
    if files.split is None:
        return np.ones(len(groups), bool)
    splits = [split or files.split for shard in shards for split in shard.splits]
    chosen = chosen_splits(source, splits or [files.split], wanted)
    if wanted != ALL:
        check_groups_apart(source, groups, splits)
    return np.array([split in chosen for split in splits], bool)
