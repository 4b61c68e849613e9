"""Finds the image that a table's cell names, even if the table was written on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from fastood.converters.csv_rows import as_it_reads
from fastood.converters.labels import without_decimals
from fastood.converters.split_names import SPLITS
from fastood.images.finding import find_images
from fastood.system.errors import InputError, listing
from fastood.system.names import canonical

LOCAL_FILES = "/data/local-files/?d="  # Label Studio's address of a file on its own disk.
UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]*$)")  # Label Studio puts it before an upload's name.

Parts = tuple[str, ...]


class Locator:
    """A cell may leave out the first folders or the suffix, or begin with folders that are not here."""

    def __init__(self, root: Path, cells: Sequence[str]) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Check the path.")
        self.root = root
        self._cells = cells

    def locate(self, cell: str, where: str) -> str:
        """Give the image's path below the root, or its absolute path if the cell gives one that exists."""
        name = os.path.normpath(cell.replace("\\", "/"))
        if os.path.isfile(self.root / name):  # noqa: PTH113 (it bears a name that is too long)
            return name
        for spelling in _spellings(cell):
            matches = self._matches(_parts(spelling))
            if len(matches) > 1:
                raise InputError(f"{where}: {cell!r} could be {listing(matches, 3)}. Give its whole path.")
            if matches:
                return matches[0]
        raise InputError(
            f"{where}: {self.root} has no {cell!r}. Correct the row, or name the images' folder."
        )

    def _matches(self, parts: Parts) -> list[str]:
        """Find the files that share the longest ending with a cell."""
        if matches := self._by_ending.get(parts):
            whole_paths = [name for name in matches if len(self._files[name]) == len(parts)]
            return whole_paths if whole_paths and len(parts) > 1 else matches
        for depth in range(len(parts) - 1, 0, -1):
            matches = self._by_ending.get(parts[-depth:], [])
            matches = [name for name in matches if not self._lies_elsewhere(name, parts[-depth - 1], depth)]
            if matches:
                return matches
        return []

    def _lies_elsewhere(self, name: str, wanted: str, depth: int) -> bool:
        """A missing test/1.png must not be taken for train/1.png. The paths differ `depth` folders up."""
        own = (self._root_name, *_parts(name))
        if depth >= len(own):
            return False
        found = own[-depth - 1]
        if found == wanted:
            return depth < len(own) - 1
        are_splits = found in SPLITS and wanted in SPLITS and SPLITS[found] != SPLITS[wanted]
        return are_splits or (depth, wanted) in self._own_folders or (depth, found) in self._named_folders

    @cached_property
    def _root_name(self) -> str:
        return canonical(self.root.resolve().name).casefold()

    @cached_property
    def _files(self) -> dict[str, Parts]:
        return {name: tuple(canonical(name).casefold().split("/")) for name in find_images(self.root)}

    @cached_property
    def _by_ending(self) -> dict[Parts, list[str]]:
        endings = defaultdict(list)
        for name, parts in self._files.items():
            without_suffix = (*parts[:-1], parts[-1].rpartition(".")[0])
            for spelling in (parts, without_suffix):
                for start in range(len(spelling)):
                    endings[spelling[start:]].append(name)
        return endings

    @cached_property
    def _own_folders(self) -> set[tuple[int, str]]:
        return _folders(self._files.values())

    @cached_property
    def _named_folders(self) -> set[tuple[int, str]]:
        return _folders(map(_parts, self._cells))


def is_one_path(cell: str, other: str) -> bool:
    """Tell whether two cells differ only in what one of them leaves out."""
    folders = zip(_parts(cell)[-2::-1], _parts(other)[-2::-1], strict=False)
    names = sorted([_parts(cell)[-1], _parts(other)[-1]], key=len)
    return all(one == another for one, another in folders) and names[1].startswith(names[0])


def _spellings(cell: str) -> Iterable[str]:
    yield cell
    yield without_decimals(cell)
    address = cell.rpartition(LOCAL_FILES)[2]
    cell = unquote(address.partition("?")[0])
    yield cell
    if UPLOAD_PREFIX.search(cell):
        cell = UPLOAD_PREFIX.sub("", cell)
        yield cell
        yield cell.replace("_", " ")  # An upload's spaces become underscores.


def _parts(path: str) -> Parts:
    return tuple(os.path.normpath(as_it_reads(path).casefold().replace("\\", "/")).split("/"))


def _folders(paths: Iterable[Parts]) -> set[tuple[int, str]]:
    """Give each folder's name with its distance from the file."""
    return {(depth, folder) for parts in paths for depth, folder in enumerate(reversed(parts)) if depth}
