"""TinyImageNet: `train/<class>/images/`, and `val/images/` with its classes in `val_annotations.txt`."""

from pathlib import Path

from fastood.beton.catalog import ClassPath
from fastood.converters.classes import split_sets
from fastood.converters.imglist import list_lines
from fastood.converters.writer import ImageSet
from fastood.images.finding import find_images
from fastood.system.errors import InputError


def tinyimagenet_images(source: Path) -> dict[str, ImageSet]:
    """By split. `test` is the download's `val`, since the labels of its `test` were never published."""
    if not (source / "wnids.txt").is_file():
        raise InputError(f"{source} has no wnids.txt. Name the tiny-imagenet-200 folder of the download.")
    if not (source / "val" / "images").is_dir():
        raise InputError(
            f"{source} has no val/images folder. Unpack the download again, or, if its images were sorted "
            "into class folders, use `fastood convert folder`."
        )
    classes = sorted({line for _, line in list_lines(source / "wnids.txt")})
    train: dict[str, ClassPath] = {}
    for name in classes:
        for image in find_images(source / "train" / name / "images"):
            train[f"train/{name}/images/{image}"] = (name,)
    paths_by_split = {"train": train, "test": _validation_classes(source, set(classes))}
    return split_sets(dict.fromkeys(paths_by_split, source), paths_by_split, ("class",))


def _validation_classes(source: Path, classes: set[str]) -> dict[str, ClassPath]:
    entries: dict[str, ClassPath] = {}
    for origin, line in list_lines(source / "val" / "val_annotations.txt"):
        image, *rest = line.split()  # A box follows the class; classification does not use it.
        if not rest or rest[0] not in classes:
            raise InputError(
                f"{origin}: expected an image's name, a tab and a class from wnids.txt, found {line[:80]!r}."
            )
        if entries.setdefault(f"val/images/{image}", (rest[0],)) != (rest[0],):
            raise InputError(f"{origin}: {image} is already listed with another class. Keep one.")
    return entries
