"""TinyImageNet: `train/<class>/images/`, and `val/images/` with its classes in `val_annotations.txt`."""

from pathlib import Path

from fastood.converters.encoding import Sample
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
    labels = {name: label for label, name in enumerate(classes)}
    train = {
        f"train/{name}/images/{image}": label
        for name, label in labels.items()
        for image in find_images(source / "train" / name / "images")
    }
    sets = {}
    for split, entries in (("train", train), ("test", _validation_labels(source, labels))):
        samples = [Sample(name, source / name, label) for name, label in entries.items()]
        sets[split] = ImageSet(samples, len(samples), [(name,) for name in classes])
    return sets


def _validation_labels(source: Path, labels: dict[str, int]) -> dict[str, int]:
    entries: dict[str, int] = {}
    for origin, line in list_lines(source / "val" / "val_annotations.txt"):
        image, *rest = line.split()  # A box follows the class; classification does not use it.
        if not rest or rest[0] not in labels:
            raise InputError(
                f"{origin}: expected an image's name, a tab and a class from wnids.txt, found {line[:80]!r}."
            )
        if entries.setdefault(f"val/images/{image}", labels[rest[0]]) != labels[rest[0]]:
            raise InputError(f"{origin}: {image} is already listed with another class. Keep one.")
    return entries
