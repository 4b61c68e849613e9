"""The folder that a scan writes. Its groups are the user's to edit, so a later scan never undoes that."""

import filecmp
import json
import shutil
from pathlib import Path
from typing import Any

from fastood.images.finding import is_passed_over
from fastood.system.errors import InputError
from fastood.system.files import write_bytes, write_json


def check_output(output: Path, folder: Path) -> None:
    if output.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{output} lies in {folder}, where its copies would be scanned. Name a folder beside it."
        )
    if output.is_file():
        raise InputError(f"{output} is a file. Name a folder for --output.")
    if folder.resolve().is_relative_to((output / "groups").resolve()) or not _is_replaceable(output):
        raise InputError(
            f"{output} holds files that a scan would replace and could not make again. Name another --output."
        )


def write_scan(output: Path, found: dict[str, Any], page: str) -> None:
    if not _is_replaceable(output):
        raise InputError(f"{output} has been changed during the scan. Name another --output.")
    draft, groups = output / ".groups.partial", output / "groups"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for copy, original in _copies(draft, found).items():
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(original, copy)
    if groups.exists():
        shutil.rmtree(groups)
    write_json(output / "scan.json", found)
    write_bytes(output / "index.html", page.encode())
    draft.rename(groups)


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
    present = {
        each for each in (output / "groups").rglob("*") if each.is_file() and not is_passed_over(each.name)
    }
    if not (output / "scan.json").exists():
        return not present and not (output / "index.html").exists()
    try:
        copies = _copies(output / "groups", json.loads((output / "scan.json").read_bytes()))
        left = {copy for copy in copies if copy.parent.exists()}
        return present == left and all(filecmp.cmp(copy, copies[copy], shallow=False) for copy in left)
    except (OSError, ValueError, KeyError, TypeError):
        return False
