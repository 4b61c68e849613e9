"""A set's classes and their tree, and the options that choose among its images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from fastood.beton.catalog import ClassPath
from fastood.converters.csv_rows import loose_spelling
from fastood.converters.hierarchy import read_hierarchy
from fastood.system.errors import InputError, counted, listing, suggestion
from fastood.system.names import canonical
from fastood.system.terminal import note


def class_tree(
    source: Path | str, classes: Sequence[str], hierarchy: Path | None
) -> tuple[ClassPath, list[ClassPath]]:
    """Give the level names, and the path of each class."""
    if not hierarchy:
        return ("class",), [(name,) for name in classes]
    if not classes:
        raise InputError(f"{source} has no classes, so --hierarchy does not apply.")
    return read_hierarchy(hierarchy, classes)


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


def check_spellings(source: Path | str, classes: Iterable[str]) -> None:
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


def note_classless(classes_of_images: Sequence[str | None]) -> None:
    count = classes_of_images.count(None)
    if 0 < count < len(classes_of_images):
        note(f"Without a class, as the label is -1 or missing: {counted(count, 'image')}.")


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
