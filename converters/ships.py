"""ShipRSImageNet: one crop for each ship in `VOC_Format/Annotations/*.xml`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from fastood.converters.encoding import Sample
from fastood.converters.imglist import list_lines
from fastood.converters.writer import ImageSet
from fastood.system.errors import InputError
from fastood.system.files import read_text
from fastood.system.terminal import note

LEVELS = ("use", "class")
SPLITS = ("train", "val")
CLASSES_BY_USE = {
    "Other Ship": ["Other Ship"],
    "Warship": [
        *("Other Warship", "Submarine", "Aircraft Carrier", "Cruiser", "Destroyer", "Frigate", "Patrol"),
        *("Landing", "Commander", "Auxiliary Ships"),
    ],
    "Merchant": [
        *("Other Merchant", "Container Ship", "RoRo", "Cargo", "Barge", "Tugboat", "Ferry", "Yacht"),
        *("Sailboat", "Fishing Vessel", "Oil Tanker", "Hovercraft", "Motorboat"),
    ],
}
# In the order of `level_2`, which counts from 1. The number decides: an object's `name` is not reliable.
CLASSES = [(use, name) for use, names in CLASSES_BY_USE.items() for name in names]
DOCK = len(CLASSES) + 1


class _BadAnnotation(Exception):
    """The message says why."""


def ship_images(source: Path, margin: int, skip_bad: bool) -> dict[str, ImageSet]:
    """By split. `margin` is how many pixels to keep on each side of a box, where the image has them."""
    voc = _subfolder(source, "VOC_Format")
    annotations, lists, images = (
        _subfolder(voc, name) for name in ("Annotations", "ImageSets", "JPEGImages")
    )
    sets = {}
    for split in SPLITS:
        image_list = lists / f"{split}.txt"
        samples: list[Sample] = []
        for stem in dict.fromkeys(line.removesuffix(".bmp") for _, line in list_lines(image_list)):
            samples += _crops(annotations / f"{stem}.xml", images / f"{stem}.bmp", margin, skip_bad)
        if not samples:
            raise InputError(f"The images in {image_list} have no usable ships. Check their annotations.")
        sets[split] = ImageSet(samples, len(samples), CLASSES, LEVELS)
    return sets


def _subfolder(parent: Path, name: str) -> Path:
    """In any case, since the download has `Annotations` where its README has `annotations`."""
    for path in sorted(parent.glob("*")):
        if path.name.lower() == name.lower():
            return path
    raise InputError(f"{parent} has no {name} folder. Name the folder that holds the whole of VOC_Format.")


def _crops(annotation: Path, image: Path, margin: int, skip_bad: bool) -> Iterator[Sample]:
    with _reporting(str(annotation), skip_bad):
        for number, element in enumerate(_objects(annotation), 1):
            with _reporting(f"object {number} of {annotation}", skip_bad):
                level_2 = _number(element, "level_2")
                if level_2 not in range(1, DOCK + 1):
                    raise _BadAnnotation(f"its level_2 is {level_2:g}, not one of 1 to {DOCK}")
                if level_2 != DOCK:
                    yield Sample(f"{image.name}#{number}", image, int(level_2) - 1, _box(element, margin))


@contextmanager
def _reporting(origin: str, skip_bad: bool) -> Iterator[None]:
    try:
        yield
    except _BadAnnotation as fault:
        if not skip_bad:
            raise InputError(f"Cannot use {origin}: {fault}. Repair it, or pass --skip-bad.") from None
        note(f"Left out {origin}: {fault}.")


def _objects(annotation: Path) -> list[ElementTree.Element]:
    if not annotation.is_file():
        raise _BadAnnotation("ImageSets lists its image, but the file does not exist")
    try:
        root = ElementTree.fromstring(read_text(annotation))
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()  # Some editors add a namespace.
        return list(root.iter("object"))
    except InputError:
        raise _BadAnnotation("it cannot be read as UTF-8 text") from None
    except ElementTree.ParseError as error:
        raise _BadAnnotation(f"it is not valid XML ({error})") from None


def _box(element: ElementTree.Element, margin: int) -> tuple[int, int, int, int]:
    left, top, right, bottom = (_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    if left > right or top > bottom:
        raise _BadAnnotation("its bndbox has a minimum above its maximum")
    return (
        math.floor(left) - margin,
        math.floor(top) - margin,
        math.ceil(right) + margin,
        math.ceil(bottom) + margin,
    )


def _number(element: ElementTree.Element, tag: str) -> float:
    text = element.findtext(tag, "").strip()
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise _BadAnnotation(f"its {tag} is {text[:40]!r}, not a number" if text else f"it has no {tag}")
    return number
