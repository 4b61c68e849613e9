"""`SRC/<class>/**/<image>`, or a folder of images without labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastood.beton.catalog import UNLABELLED, ClassPath
from fastood.converters.encoding import Sample
from fastood.converters.hierarchy import read_hierarchy
from fastood.converters.writer import ImageSet
from fastood.images.finding import find_images, is_passed_over
from fastood.system.errors import InputError, listing, suggestion
from fastood.system.names import canonical
from fastood.system.terminal import note

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SPLIT_WORD = re.compile(r"(?<![a-z])(?i:train(ing)?|test(ing)?|val(id(ation)?)?|dev)(set|data)?(?![a-z])")
MOST_SPLITS = 4


class Doubt(NamedTuple):
    text: str
    is_strong: bool


def folder_images(
    source: Path,
    hierarchy: Path | None = None,
    exclude: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
    strict: bool = False,
) -> ImageSet:
    """`exclude` names classes to leave out; `sample` is how many of the other images to draw.

    Folders that do not look like classes get a warning or, if `strict` and that is clear, a refusal.
    """
    names_by_class = _group_by_class(source, find_images(source))
    _note_empty_folders(source, names_by_class)
    for name in excluded(source, exclude, names_by_class):
        del names_by_class[name]
    classes = sorted(name for name in names_by_class if name)
    if hierarchy and "" in names_by_class:
        raise InputError(f"{source} has no class folders, so --hierarchy does not apply.")
    if not hierarchy and (doubt := _misread_tree(source, names_by_class)):
        if strict and doubt.is_strong:
            raise InputError(
                f"{doubt.text}\nIf the folders are classes after all, list them in a --hierarchy table."
            )
        note(f"Warning: {doubt.text}")
    levels, paths = class_tree(classes, hierarchy)

    entries = [(name, UNLABELLED) for name in names_by_class.get("", [])]
    entries += [(name, label) for label, group in enumerate(classes) for name in names_by_class[group]]
    entries = [entries[at] for at in drawn(source, len(entries), sample, seed)]
    return ImageSet(
        (Sample(name, source / name, label) for name, label in entries), len(entries), paths, levels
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


def unlabelled_images(source: Path) -> ImageSet:
    """All images below `source`, whatever folders they lie in."""
    names = find_images(source)
    return ImageSet((Sample(name, source / name) for name in names), len(names))


def class_tree(classes: Sequence[str], hierarchy: Path | None) -> tuple[ClassPath, list[ClassPath]]:
    """The level names, and the path of each class."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[re.sub(r"[\s_]+", " ", name.casefold()).strip()].append(name)
    if twins := next((names for names in spellings.values() if len(names) > 1), None):
        note(f"Warning: {listing(twins)} count as different classes. If they are one, give them one name.")
    return read_hierarchy(hierarchy, classes) if hierarchy else (("class",), [(name,) for name in classes])


def _misread_tree(source: Path, names_by_class: dict[str, list[str]]) -> Doubt | None:
    """Why the folders in `source` do not look like classes, if they do not."""
    inner = {
        top: {folder.casefold() for name in names for folder in name.split("/")[1:-1][-1:]}
        for top, names in names_by_class.items()
    }
    tops = {top: names[0].partition("/")[0] for top, names in names_by_class.items()}
    splits, is_strong = [name for name in inner if name.casefold() in SPLITS], True
    if len(splits) < 2:  # One alone may be a class of railway trains.
        splits, is_strong = _holding_the_same_folders(inner)
    if splits:
        first = min(splits, key=lambda name: "train" not in name.casefold())
        return Doubt(
            f"{listing(splits)} in {source} look like splits, not classes. If they are, name the one to "
            f"train on, such as {source / tops[first]}",
            is_strong,
        )
    if len(inner) == 1 and len(folders_of_one := inner[only := next(iter(inner))]) > 1:
        return Doubt(
            f"{source} holds only {only!r}, and that holds {listing(sorted(folders_of_one), 3)}. "
            f"If those are the classes, name {source / tops[only]}",
            True,
        )
    return None


def _holding_the_same_folders(inner: dict[str, set[str]]) -> tuple[list[str], bool]:
    """Those, and whether it is clear. Classes may share folders too: splits, cam1 and cam2, day and night."""
    for one, other in combinations(inner, 2) if len(inner) <= MOST_SPLITS else ():
        shared, fewer = inner[one] & inner[other], min(len(inner[one]), len(inner[other]))
        if not shared or len(shared) < fewer / 2 or shared <= SPLITS.keys():
            continue
        is_hinted = bool(SPLIT_WORD.search(one) and SPLIT_WORD.search(other))
        if is_hinted or len({re.sub(r"\d+", "", name) for name in shared}) > 1:
            return [name for name in inner if inner[name] & shared], is_hinted or len(shared) > 2
    return [], False


def _note_empty_folders(source: Path, classes: Iterable[str]) -> None:
    folders = {
        canonical(each.name) for each in source.iterdir() if each.is_dir() and not is_passed_over(each.name)
    }
    if empty := sorted(folders - set(classes)):
        note(f"Warning: no images are in {listing(empty)}, so there is no class of that name.")


def _group_by_class(source: Path, names: list[str]) -> dict[str, list[str]]:
    """Images directly in `source` are under the key ''."""
    groups = defaultdict(list)
    for name in names:
        folder, slash, _ = name.partition("/")
        groups[canonical(folder) if slash else ""].append(name)
    if "" in groups and len(groups) > 1:
        raise InputError(
            f"{source} holds class folders and also loose images ({listing(groups[''], most=3)}). "
            "Move those into a class folder, or out of the way."
        )
    return dict(groups)
