"""`SRC/<class>/**/<image>`, or a folder of images without labels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from fastood.converters.classes import drawn, excluded, labelling
from fastood.converters.encoding import Sample
from fastood.converters.trees import check_folders_are_classes, check_no_masks
from fastood.converters.writer import ImageSet
from fastood.images.finding import find_images, is_passed_over
from fastood.system.errors import InputError, listing
from fastood.system.names import canonical
from fastood.system.terminal import note


def folder_images(
    source: Path,
    hierarchy: Path | None = None,
    exclude: Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
    strict: bool = True,
) -> ImageSet:
    """`exclude` names classes to leave out; `sample` is how many of the other images to draw.

    Folders that do not look like classes are refused. A run that resumes has settled what its folders are,
    and turns `strict` off.
    """
    names_by_class = _group_by_class(source, find_images(source))
    _note_empty_folders(source, names_by_class)
    for name in excluded(source, exclude, names_by_class):
        del names_by_class[name]
    classes = sorted(name for name in names_by_class if name)
    if strict:
        check_no_masks(source, [name for names in names_by_class.values() for name in names])
    if strict and not hierarchy:
        check_folders_are_classes(source, names_by_class)
    entries = [(name, folder) for folder in sorted(names_by_class) for name in names_by_class[folder]]
    entries = [entries[at] for at in drawn(source, len(entries), sample, seed)]
    rows = [folder or None for _, folder in entries]
    paths, levels, labels = labelling(source, rows, classes, hierarchy, trusted=not strict)
    samples = (Sample(name, source / name, int(labels[at])) for at, (name, _) in enumerate(entries))
    return ImageSet(samples, len(entries), paths, levels)


def unlabelled_images(source: Path) -> ImageSet:
    """All images below `source`, whatever folders they lie in."""
    names = find_images(source)
    return ImageSet((Sample(name, source / name) for name in names), len(names))


def _note_empty_folders(source: Path, classes: Iterable[str]) -> None:
    folders = {
        canonical(each.name) for each in source.iterdir() if each.is_dir() and not is_passed_over(each.name)
    }
    if empty := sorted(folders - set(classes)):
        note(f"No images are in {listing(empty)}, so there is no class of that name.")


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
