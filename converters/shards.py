"""What the converters of sharded data share: naming the classes, and choosing among the rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

import numpy as np

from fastood.converters.classes import distinct_names, drawn, excluded, labelling, ordered_classes
from fastood.converters.encoding import Sample
from fastood.converters.labels import check_labels, class_names
from fastood.converters.shard_files import ShardFiles
from fastood.converters.split_names import ALL, check_groups_apart, chosen_splits
from fastood.converters.writer import ImageSet
from fastood.images.opening import ImageSource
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
    read: Callable[[np.ndarray], Iterable[tuple[str, ImageSource]]]  # The rows that a mask keeps, by name.
    names: Sequence[str] = ()  # The classes that the labels' numbers stand for, if the shard names them.


@dataclass(frozen=True)
class Choice:
    """The options that choose among a source's images."""

    split: str | None = None
    hierarchy: Path | None = None
    exclude: Sequence[str] = ()
    sample: int | None = None
    seed: int = 0


def sharded_images(
    source: Path, files: ShardFiles, shards: Sequence[Shard], names: Sequence[str], choice: Choice
) -> ImageSet:
    """`names` are the classes of the shards that name none of their own."""
    rows = [name for shard in shards for name in class_names(shard.path, shard.labels, shard.names or names)]
    groups = [group for shard in shards for group in shard.groups]
    in_split = _in_split(source, files, shards, groups, choice.split)
    declared = list(dict.fromkeys(name for shard in shards for name in shard.names or names))
    if not declared:
        check_labels(source, [label for shard in shards for label in shard.labels])

    present = {name for name in compress(rows, in_split) if name is not None}
    classes = ordered_classes(present, declared)
    left_out = excluded(source, choice.exclude, classes)
    classes = [name for name in classes if name not in left_out]
    dropped = {name for name in present if canonical(name) in left_out}
    allowed = np.flatnonzero(in_split & np.array([name not in dropped for name in rows], bool))
    kept = allowed[drawn(source, len(allowed), choice.sample, choice.seed)]
    trusted = present <= set(declared)  # ImageNet declares Cardigan and cardigan.
    paths, levels, labels = labelling(source, [rows[row] for row in kept], classes, choice.hierarchy, trusted)

    is_kept = np.zeros(len(rows), bool)
    is_kept[kept] = True
    masks = np.split(is_kept, np.cumsum([len(shard.labels) for shard in shards[:-1]], dtype=int))
    images = chain.from_iterable(
        shard.read(mask) for shard, mask in zip(shards, masks, strict=True) if mask.any()
    )
    samples = (
        Sample(name, image, int(label), group=groups[row])
        for row, label, (name, image) in zip(kept, labels, images, strict=True)
    )
    return ImageSet(samples, len(kept), paths, levels)


def listed_class_names(files: ShardFiles) -> list[str]:
    """Read the names beside the shards, or above each split's folder, where CLIP Benchmark keeps them."""
    folder = next(iter(files.paths.values())).absolute().parent
    for file in (folder / NAMES_FILE, folder.parent / NAMES_FILE):
        if file.is_file():
            note(f"The classes are named by {file}.")
            return distinct_names([line.strip() for line in read_text(file).rstrip().splitlines()])
    return []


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
