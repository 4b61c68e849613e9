"""A set's classes and their tree, and the options that choose among its images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from fastood.beton.catalog import MAX_CLASSES, UNLABELLED, ClassPath
from fastood.converters.csv_rows import loose_spelling
from fastood.converters.encoding import Sample
from fastood.converters.hierarchy import read_hierarchy
from fastood.converters.labels import check_labels, class_names
from fastood.converters.writer import ImageSet, Labelling
from fastood.system.errors import InputError, counted, listing, suggestion
from fastood.system.names import canonical
from fastood.system.terminal import note


def labelling(
    where: object, rows: Sequence[str | None], classes: Sequence[str], hierarchy: Path | None, trusted: bool
) -> Labelling:
    """Give the tree of `classes`, and the label of each image. `rows` has each image's class, or None.

    Names that look like slips for each other are refused, unless they are `trusted` or in the hierarchy.
    """
    if not hierarchy:
        if not trusted:
            _check_spellings(where, classes)
        levels: ClassPath = ("class",)
        paths: list[ClassPath] = [(name,) for name in classes]
    elif classes:
        levels, paths = read_hierarchy(hierarchy, classes)
    else:
        raise InputError(f"{where} has no classes, so --hierarchy does not apply.")
    if 0 < (count := rows.count(None)) < len(rows):
        note(f"Without a class, as the label is -1 or missing: {counted(count, 'image')}.")
    numbers = {canonical(name): label for label, name in enumerate(classes)}
    labels = {name: UNLABELLED if name is None else numbers[canonical(name)] for name in set(rows)}
    return Labelling(paths, levels, np.array([labels[name] for name in rows], np.int64))


def labelling_by_number(
    where: str, texts: Sequence[str], names: Sequence[str], hierarchy: Path | None
) -> Labelling:
    """From each image's label text. A number picks one of `names`, if there are any.

    Numbers stay the labels that they are, so a class that has no image keeps its place.
    """
    if not names:
        check_labels(where, texts)
    rows = class_names(where, texts, names)
    present = {name for name in rows if name is not None}
    if not names and all(name.isdecimal() and name == str(int(name)) for name in present):
        last = max(map(int, present), default=UNLABELLED)
        if last < MAX_CLASSES:  # Larger numbers are mere names.
            names = [str(number) for number in range(last + 1)]
    classes = ordered_classes(present | set(names), names) if present else []
    return labelling(where, rows, classes, hierarchy, trusted=present <= set(names))


def split_sets(
    folders: dict[str, Path], paths_by_split: dict[str, dict[str, ClassPath]], levels: ClassPath
) -> dict[str, ImageSet]:
    """Give each split's images, all numbered by one tree. An image is named by its path below `folders`."""
    by_class: dict[str, ClassPath] = {}
    for split, paths in paths_by_split.items():
        for name, path in paths.items():
            if (other := by_class.setdefault(path[-1], path)) != path:
                raise InputError(
                    f"{folders[split] / name}, of {levels[-1]} {path[-1]!r}, is under {'/'.join(path[:-1])}, "
                    f"but other images of it are under {'/'.join(other[:-1])}. Keep one."
                )
    classes = [by_class[name] for name in sorted(by_class)]
    labels = {path: label for label, path in enumerate(classes)}
    sets = {}
    for split, paths in paths_by_split.items():
        samples = [Sample(name, folders[split] / name, labels[path]) for name, path in paths.items()]
        sets[split] = ImageSet(samples, len(samples), classes, levels)
    return sets


def ordered_classes(present: set[str], declared: Sequence[str]) -> list[str]:
    """Put the classes in the source's own order. Any others follow, by number or else by name."""
    is_numbered = all(name.isdecimal() for name in present)
    names = [name for name in declared if name in present]
    names += sorted(present, key=int if is_numbered else str)
    return list(dict.fromkeys(map(canonical, names)))


def distinct_names(names: Sequence[str]) -> list[str]:
    """ImageNet has two classes named crane."""
    first: dict[str, int] = {}
    return [name if first.setdefault(name, at) == at else f"{name} ({at})" for at, name in enumerate(names)]


def _check_spellings(source: object, classes: Iterable[str]) -> None:
    """Refuse classes whose names differ only in case or spacing, since a slip would split one class."""
    spellings = defaultdict(list)
    for name in classes:
        if len(name) > 1 or not name.isalpha():  # In a set of letters, A and a are two classes.
            spaced = re.sub(r"_|(?<=\w)-(?=\w)", " ", name)
            spellings[loose_spelling(spaced)].append(name)
    for names in spellings.values():
        if len(names) > 1:
            raise InputError(
                f"{source} has the classes {listing(names)}. If they are one class, give them one name. "
                "If they differ, list all the classes in a --hierarchy table."
            )


def excluded(source: Path, typed: Iterable[str], classes: Collection[str]) -> set[str]:
    for name in (names := dict.fromkeys(map(canonical, typed))):
        if name not in classes:
            raise InputError(f"{source} has no class {name!r} to exclude. {suggestion(name, classes)}")
    return set(names)


def drawn(source: Path, count: int, sample: int | None, seed: int) -> np.ndarray:
    """The positions of `sample` of `count` images, in order."""
    if sample is None:
        return np.arange(count)
    if sample > count:
        raise InputError(f"--sample {sample} is more than the {count:,} images in {source}.")
    # RandomState's stream is frozen, so the same seed gives the same file under any NumPy.
    return np.sort(np.random.RandomState(seed).permutation(count)[:sample])
