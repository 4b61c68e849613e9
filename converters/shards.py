"""What the converters of sharded data share: finding one split's files, and choosing among their rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastood.beton.catalog import UNLABELLED
from fastood.converters.encoding import Sample
from fastood.converters.folder import SPLIT_WORD, SPLITS, class_tree, drawn, excluded
from fastood.converters.writer import ImageSet
from fastood.images.finding import is_passed_over
from fastood.images.opening import ImageSource
from fastood.system.errors import InputError, listing, suggestion
from fastood.system.names import canonical
from fastood.system.terminal import note

HUB_SHARD = re.compile(r"(?P<split>.+)-\d{5}-of-(?P<count>\d{5})")


@dataclass(frozen=True)
class Shard:
    classes: Sequence[str | None]  # Of each row.
    read: Callable[[np.ndarray], Iterable[tuple[str, ImageSource]]]  # The rows that a mask keeps, by name.


@dataclass(frozen=True)
class Choice:
    """As `convert folder` has them."""

    hierarchy: Path | None = None
    exclude: Sequence[str] = ()
    sample: int | None = None
    seed: int = 0


def find_shards(source: Path, suffixes: tuple[str, ...], split: str | None) -> dict[str, Path]:
    """By their names below `source`, with shard 2 before shard 10."""
    if source.is_file():
        return {source.name: source}
    if not source.is_dir():
        raise InputError(f"{source} is no file or folder. Check the path.")
    below = (each.relative_to(source) for each in source.rglob("*") if each.name.lower().endswith(suffixes))
    by_split: dict[str, list[Path]] = {}
    for path in sorted(below, key=_natural):
        if not any(map(is_passed_over, path.parts)) and not (source / path).is_dir():
            by_split.setdefault(_split_of(path), []).append(path)
    if not by_split:
        raise InputError(f"{source} holds no {suffixes[0]} file. Check the path.")
    if split is None and len(by_split) > 1:
        raise InputError(f"{source} holds the splits {listing(by_split)}. Choose one with --split.")
    alike = [name for name in by_split if split is None or _usual(name) == _usual(split)]
    if not alike:
        raise InputError(f"--split: {source} has no split {split!r}. {suggestion(str(split), by_split)}")
    paths = by_split[split if split in by_split else alike[0]]
    if series := [match for path in paths if (match := HUB_SHARD.match(path.name))]:
        if len(folders := sorted({path.parent for path in paths})) > 1:
            raise InputError(f"{source} holds several data sets. Name one: {listing(folders)}.")
        if len(series) != (count := int(series[0]["count"])):
            note(f"Warning: {source} has {len(series):,} shards of a split that is in {count:,}.")
    return {path.as_posix(): source / path for path in paths}


def sharded_images(source: Path, shards: Sequence[Shard], order: Iterable[str], choice: Choice) -> ImageSet:
    """`order` is the source's own order of classes. Any others follow, by number or else by name."""
    rows = [each for shard in shards for each in shard.classes]
    present = {name for name in set(rows) if name is not None}
    numbered = all(name.isdecimal() for name in present)
    names = [*(name for name in order if name in present), *sorted(present, key=int if numbered else str)]
    classes = list(dict.fromkeys(map(canonical, names)))
    left_out = excluded(source, choice.exclude, classes)
    classes = [name for name in classes if name not in left_out]
    if choice.hierarchy and not classes:
        raise InputError(f"{source} has no labels, so --hierarchy does not apply.")
    levels, paths = class_tree(classes, choice.hierarchy)

    numbers = {name: label for label, name in enumerate(classes)}
    label_of = {name: numbers.get(canonical(name)) for name in present} | {None: UNLABELLED}
    allowed = np.flatnonzero([label_of[name] is not None for name in rows])
    is_kept = np.zeros(len(rows), bool)
    is_kept[allowed[drawn(source, len(allowed), choice.sample, choice.seed)]] = True

    def samples() -> Iterator[Sample]:
        ends = np.cumsum([len(shard.classes) for shard in shards])
        for shard, mask in zip(shards, np.split(is_kept, ends[:-1]), strict=True):
            for row, (name, image) in zip(np.flatnonzero(mask).tolist(), shard.read(mask), strict=True):
                yield Sample(name, image, label_of[shard.classes[row]] or 0)

    return ImageSet(samples(), int(is_kept.sum()), paths, levels)


def distinct_names(names: Sequence[str]) -> list[str]:
    """ImageNet has two classes named crane."""
    first: dict[str, int] = {}
    return [name if first.setdefault(name, at) == at else f"{name} ({at})" for at, name in enumerate(names)]


def _split_of(path: Path) -> str:
    if match := HUB_SHARD.match(path.name):
        return match["split"]
    words = [word[0] for word in SPLIT_WORD.finditer(path.as_posix())]
    return words[-1] if words else "other"


def _usual(split: str) -> str:
    return SPLITS.get(split.lower(), split.lower())


def _natural(path: Path) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path.as_posix()))]
