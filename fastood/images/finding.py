"""The image files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from fastood.images.opening import DICOM_ADVICE, DICOM_SUFFIXES, SUFFIXES, is_dicom
from fastood.system.errors import InputError, listing
from fastood.system.names import canonical
from fastood.system.terminal import note

# What operating systems, archivers, file servers and notebooks leave behind.
LITTER = frozenset(
    [".ds_store", "__macosx", "icon\r", ".appledouble", ".spotlight-v100", ".fseventsd", ".trashes"]
    + ["thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"]
    + ["lost+found", "@eadir", "#recycle", ".ipynb_checkpoints", "__pycache__", ".git"]
)
SNIFFED_FILES = 100


def find_images(source: Path) -> list[str]:
    """The paths of the images below `source`, relative to it and in a fixed order."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. Check the path.")
    others: list[str] = []
    names = _without_exported_dicom(list(_walk(str(source), "", frozenset(), others)))
    # Scanners name their files without a suffix.
    for other in [] if names else others[:SNIFFED_FILES]:
        if (source / other).is_file() and is_dicom(source / other):
            raise InputError(
                f"{source / other} is a DICOM file, which fastood does not read. {DICOM_ADVICE}."
            )
    if others:
        note(f"Passed over as hidden or not named like images: {listing(others, most=4)}.")
    if not names:
        raise InputError(f"{source} holds no images. Expected files such as {source}/<class>/<name>.jpg.")
    return names


def is_passed_over(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def _without_exported_dicom(names: list[str]) -> list[str]:
    """An export beside a DICOM file, as scan.png or scan.dcm.png, stands in for it."""
    dicom = {name for name in names if name.lower().endswith(DICOM_SUFFIXES)}
    if not dicom:
        return names
    exports = {name.rpartition(".")[0] for name in names if name not in dicom}
    exported = {name for name in dicom if name in exports or name.rpartition(".")[0] in exports}
    return [name for name in names if name not in exported]


def _walk(folder: str, prefix: str, ancestors: frozenset[str], others: list[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back up the tree.
        return
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: (canonical(entry.name), entry.name)):
            if entry.name.lower() in LITTER or entry.name.startswith("._"):
                continue
            visible = not entry.name.startswith(".")
            if visible and entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real}, others)
            elif visible and entry.name[entry.name.rfind(".") :].lower() in SUFFIXES:
                yield prefix + entry.name
            else:
                others.append(prefix + entry.name)
