"""FGVC-Aircraft: `data/images/<id>.jpg`, and lines of `<id> <name>` in `data/images_<level>_<split>.txt`."""

from pathlib import Path

from fastood.beton.catalog import ClassPath
from fastood.converters.classes import split_sets
from fastood.converters.imglist import list_lines
from fastood.converters.writer import ImageSet
from fastood.system.errors import InputError, listing
from fastood.system.names import canonical

LEVELS = ("manufacturer", "family", "variant")
SPLITS = ("trainval", "test")
# Every photograph has a copyright banner of this height at the bottom.
BANNER_PIXELS = 20


def aircraft_images(source: Path) -> dict[str, ImageSet]:
    """By split. `source` is the folder that holds `data/`."""
    data = source / "data"
    if not (data / "images").is_dir():
        raise InputError(
            f"{source} has no data/images folder. Name the fgvc-aircraft-2013b folder of the download."
        )
    paths_by_split = {split: _class_paths(data, split) for split in SPLITS}
    return split_sets(dict.fromkeys(SPLITS, data / "images"), paths_by_split, LEVELS)


def _class_paths(data: Path, split: str) -> dict[str, ClassPath]:
    """By the image's file name, in the order of the variants' file."""
    files = [data / f"images_{level}_{split}.txt" for level in LEVELS]
    columns = [_names(file) for file in files]
    images = dict.fromkeys(image for names in reversed(columns) for image in names)
    for file, names in zip(files, columns, strict=True):
        if missing := [image for image in images if image not in names]:
            raise InputError(
                f"{file} has no line for {listing(missing, most=3)}, which another level's file lists. "
                "Give all three files the same images."
            )
    return {f"{image}.jpg": tuple(names[image] for names in columns) for image in images}


def _names(file: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for origin, line in list_lines(file):
        image, *words = line.split()
        if not words:
            raise InputError(f"{origin}: expected an image id, a space and a name, found {line[:80]!r}.")
        name = canonical(" ".join(words))
        if names.setdefault(image, name) != name:
            raise InputError(f"{origin}: image {image} is already listed as {names[image]!r}. Keep one.")
    return names
