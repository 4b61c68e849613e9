"""`SRC/<class>/**/<image>`, or a folder of images without labels."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastood.beton.catalog import UNLABELLED, ClassPath
from fastood.converters.encoding import Sample
from fastood.converters.hierarchy import read_hierarchy
from fastood.converters.writer import ImageSet
from fastood.images.finding import find_images
from fastood.system.errors import InputError, listing, suggestion
from fastood.system.names import canonical


def folder_images(
    source: Path,
    hierarchy: Path | None = None,
    exclude: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
) -> ImageSet:
    """`exclude` names classes to leave out; `sample` is how many of the other images to draw."""
    names_by_class = _group_by_class(source, find_images(source))
    for name in dict.fromkeys(map(canonical, exclude)):
        if not names_by_class.pop(name, None):
            raise InputError(f"{source} has no class {name!r} to exclude. {suggestion(name, names_by_class)}")
    classes = sorted(name for name in names_by_class if name)
    levels: ClassPath = ("class",)
    paths: list[ClassPath] = [(name,) for name in classes]
    if hierarchy and "" in names_by_class:
        raise InputError(f"{source} has no class folders, so --hierarchy does not apply.")
    if hierarchy:
        levels, paths = read_hierarchy(hierarchy, classes)

    entries = [(name, UNLABELLED) for name in names_by_class.get("", [])]
    entries += [(name, label) for label, group in enumerate(classes) for name in names_by_class[group]]
    if sample is not None:
        if sample > len(entries):
            raise InputError(f"--sample {sample} is more than the {len(entries):,} images in {source}.")
        # RandomState's stream is frozen, so the same seed gives the same file under any NumPy.
        entries = [
            entries[at] for at in np.sort(np.random.RandomState(seed).permutation(len(entries))[:sample])
        ]
    return ImageSet(
        (Sample(name, source / name, label) for name, label in entries), len(entries), paths, levels
    )


def unlabelled_images(source: Path) -> ImageSet:
    """All images below `source`, whatever folders they lie in."""
    names = find_images(source)
    return ImageSet((Sample(name, source / name) for name in names), len(names))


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
