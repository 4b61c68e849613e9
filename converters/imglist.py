"""Lists of images, one a line. OpenOOD's lines are `path label`."""

import re
from collections.abc import Iterator
from pathlib import Path

from fastood.beton.catalog import UNLABELLED
from fastood.converters.encoding import Sample
from fastood.converters.labels import NO_CLASS, without_decimals
from fastood.converters.writer import ImageSet
from fastood.system.errors import InputError
from fastood.system.files import read_text

LABEL = re.compile(NO_CLASS + "|[0-9]{1,18}")


def imglist_images(image_list: Path, source: Path) -> ImageSet:
    """The paths in `image_list` start at `source`. A label's digits are its class name; -1 is no class."""
    entries = list_entries(image_list, source)
    # Otherwise a wrong folder would be reported as a broken image.
    if not any((source / name).is_file() for name, _ in entries):
        raise InputError(
            f"None of the images in {image_list} exists; the first would be {source / entries[0][0]}. "
            "Name the folder at which its paths start."
        )
    return listed_images(entries, source)


def list_entries(image_list: Path, source: Path) -> list[tuple[str, int]]:
    entries = []
    for origin, line in list_lines(image_list):
        *name, label = line.rsplit(maxsplit=1)  # From the right, since a path may hold spaces.
        label = without_decimals(label)
        if not name or not LABEL.fullmatch(label):
            raise InputError(
                f"{origin}: expected a path, a space and a label (0, 1, ..., or -1 for none), "
                f"found {line[:80]!r}."
            )
        # Windows' separator, unless a file really has it in its name.
        as_written = "\\" not in name[0] or (source / name[0]).exists()
        entries.append((name[0] if as_written else name[0].replace("\\", "/"), int(label)))
    return entries


def listed_images(entries: list[tuple[str, int]], source: Path) -> ImageSet:
    numbers = sorted({number for _, number in entries} - {int(NO_CLASS)})
    labels = {number: label for label, number in enumerate(numbers)}
    samples = (Sample(name, source / name, labels.get(number, UNLABELLED)) for name, number in entries)
    return ImageSet(samples, len(entries), [(str(number),) for number in numbers])


def list_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The lines that are not blank, stripped, each after its place as a message would give it."""
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty. Restore it, or check the path.")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()
