"""Writes that leave either the old file or the whole new one."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeVar
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import filelock
import numpy as np

from fastood.system.errors import Held, InputError

# Of a run folder and its files. runs/migrate.py says how the versions differ.
FORMAT = 5

T = TypeVar("T")


def lock(file: IO[Any], refusal: str) -> None:
    """Hold `file` until it is closed or the process dies, so that no lock is ever stale."""
    with suppress(OSError):  # Some cluster file systems are mounted without locks.
        if not filelock.lock_descriptor(file.fileno(), blocking=False):
            raise Held(refusal)


def check_holds_only(folder: Path, patterns: Iterable[str]) -> None:
    """Refuse an output folder with other entries than these. No command replaces a hidden file or a log."""
    allowed = [*patterns, ".*", "*.log", "*.out", "*.err"]
    for entry in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not any(fnmatchcase(entry.name, pattern) for pattern in allowed):
            raise InputError(
                f"{folder} holds other files, such as {entry.name}, so nothing is written there. "
                "Name a new or an empty folder."
            )


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    # One fixed name: the next attempt reclaims what a killed one left.
    partial = path.with_name(f".{path.name}.partial")
    partial.touch()
    with partial.open("r+b") as file:
        lock(file, f"Another process is writing {path}. Wait for it, or choose another name.")
        try:
            file.truncate()
            yield file
            file.flush()
            os.fsync(file.fileno())
            partial.replace(path)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            if isinstance(error, OSError) and error.filename is None:
                error.filename = str(path)
            raise


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As `np.savez_compressed`, which cannot take an array named `file`."""
    with atomic_write(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_npz(path: Path, kind: Callable[..., T], remedy: str) -> T:
    """`kind` takes the arrays by their names."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return kind(**arrays)
    except (FileNotFoundError, TypeError, ValueError, EOFError, BadZipFile, zlib.error):
        raise InputError(f"{path} is missing or damaged. {remedy}") from None


def read_text(path: Path) -> str:
    """A text file that a person wrote."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_versioned(path: Path, remedy: str = "Restore it from a copy.") -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        later = content["format"] > FORMAT
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing, damaged or not fastood's. {remedy}") from None
    if later:
        raise InputError(f"{path} was written by a later release. Upgrade fastood to read it.")
    return content
