"""The image files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from fastood.images.opening import SUFFIXES
from fastood.system.errors import InputError, listing
from fastood.system.names import canonical
from fastood.system.terminal import note

# What operating systems, archivers, file servers and notebooks leave behind.
LITTER = frozenset(
    [".ds_store", "__macosx", "icon\r", ".appledouble", ".spotlight-v100", ".fseventsd", ".trashes"]
    + ["thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"]
    + ["lost+found", "@eadir", "#recycle", ".ipynb_checkpoints", "__pycache__", ".git"]
)


def find_images(source: Path) -> list[str]:
    """The paths of the images below `source`, relative to it and in a fixed order."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. Check the path.")
    others: list[str] = []
    names = list(_walk(str(source), "", frozenset(), others))
    if others:
        note(f"Passed over as hidden or not named like images: {listing(others, most=4)}.")
    if not names:
        raise InputError(f"{source} holds no images. Expected files such as {source}/<class>/<name>.jpg.")
    return names


def is_passed_over(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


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
