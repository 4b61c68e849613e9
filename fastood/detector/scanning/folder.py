"""The folder that a scan writes. Its groups are the user's to edit, so a later scan never undoes that."""

import filecmp
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastood.images.finding import LITTER
from fastood.system.errors import InputError
from fastood.system.files import check_holds_only, write_bytes, write_json

TRIED_NAMES = 20


def check_output(output: Path, folder: Path, known_names: Sequence[str]) -> None:
    """`known_names` are the paths of known images below the folder that they came from."""
    place = output.resolve()
    if place.is_relative_to(folder.resolve()):
        raise InputError(
            f"{output} lies in {folder}, where its copies would be scanned. Name a folder beside it."
        )
    if output.is_file():
        raise InputError(f"{output} is a file. Name a folder for --output.")
    names = known_names[:: max(1, len(known_names) // TRIED_NAMES)]
    names = [name for name in names if not name.startswith(("/", ".."))]  # A table may name files elsewhere.
    for parent in place.parents:
        if sum((parent / name).is_file() for name in names) > len(names) / 2:
            raise InputError(
                f"{output} lies among the known images in {parent}, where a build would take its copies for "
                "more of those. Name a folder beside that one."
            )
    if not (output / "scan.json").exists():
        check_holds_only(output, [])
    if folder.resolve().is_relative_to(place / "groups") or not _is_replaceable(output):
        raise InputError(
            f"{output} holds files that a scan would replace and could not make again. Name another --output."
        )


def write_scan(output: Path, found: dict[str, Any], page: str) -> None:
    """The earlier scan goes only once all of this one has been written."""
    draft = output / ".scan.partial"
    shutil.rmtree(draft, ignore_errors=True)
    (draft / "groups").mkdir(parents=True)
    try:
        for copy, original in _copies(draft / "groups", found).items():
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(original, copy)
        write_json(draft / "scan.json", found)
        write_bytes(draft / "index.html", page.encode())
        if not _is_replaceable(output):
            raise InputError(f"{output} has been changed during the scan. Name another --output.")
        if (output / "groups").exists():
            (output / "groups").rename(draft / "earlier")
        for name in ("scan.json", "index.html", "groups"):
            (draft / name).replace(output / name)
    finally:
        shutil.rmtree(draft)


def _copies(groups: Path, found: dict[str, Any]) -> dict[Path, Path]:
    """Each copy's original. A name that a group has twice, in any case, gets a number."""
    copies = {}
    for number, group in enumerate(found["groups"], 1):
        taken = set()
        for original in map(Path, group["images"]):
            name, count = original.name, 1
            while name.casefold() in taken:
                name = f"{original.stem}-{(count := count + 1)}{original.suffix}"
            taken.add(name.casefold())
            copies[groups / str(number) / name] = original
    return copies


def _is_replaceable(output: Path) -> bool:
    """Whether it holds no page but a scan's, and each group that is left is whole and has its originals."""
    groups = output / "groups"
    if not (output / "scan.json").exists():
        return not (os.path.lexists(groups) or (output / "index.html").exists())
    entries = [groups, *groups.rglob("*")]
    if groups.is_file() or any(each.is_symlink() for each in entries):
        return False
    present = {each for each in entries if each.is_file() and each.name.lower() not in LITTER}
    try:
        copies = _copies(groups, json.loads((output / "scan.json").read_bytes()))
        left = {copy for copy in copies if copy.parent.exists()}
        return present == left and all(filecmp.cmp(copy, copies[copy], shallow=False) for copy in left)
    except (OSError, ValueError, KeyError, TypeError):
        return False
