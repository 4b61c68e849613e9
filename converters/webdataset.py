"""WebDataset's tar shards: a sample is the neighbouring files whose names agree up to the first dot."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress, groupby
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from fastood.converters.shards import Choice, Shard, distinct_names, find_shards, sharded_images
from fastood.converters.writer import ImageSet
from fastood.images.opening import SUFFIXES
from fastood.system.errors import InputError, listing
from fastood.system.files import read_text
from fastood.system.terminal import note

BLOCK = 512
PAX_PATH = re.compile(rb"(?:^|\n)\d+ path=([^\n]*)\n")
LABEL_KEYS = ("label", "cls", "class")
LABEL_FILES = (*LABEL_KEYS, "json")
NAMES_FILE = "classnames.txt"
MOST_BYTES = 1 << 24  # Of a label's file, or of a header's extension.


class Member(NamedTuple):
    key: str
    suffix: str  # From the first dot of its file name on.
    offset: int
    size: int
    content: bytes  # Of a label's file only.


def webdataset_images(source: Path, split: str | None, choice: Choice) -> ImageSet:
    files = find_shards(source, (".tar", ".tar.gz", ".tgz"), split)
    names, shards, others = _class_names(next(iter(files.values())).absolute().parent), [], []
    for shard, path in files.items():
        images, classes = [], []
        with _opened(path) as file:
            for key, group in groupby(_members(file), lambda member: member.key):
                members = list(group)
                found = [each for each in members if each.suffix[each.suffix.rfind(".") :] in SUFFIXES]
                found.sort(key=lambda each: each.suffix.count("."))  # 1.jpg before 1.mask.png
                label = _label(path, members, names)
                if found or label is not None:  # A label without its image counts as a broken image.
                    images.append(found[0] if found else Member(key, "", 0, 0, b""))
                    classes.append(label)
                    others += [key + each.suffix for each in found[1:2]]
        shards.append(Shard(classes, partial(_images, shard, path, images)))
    if others:
        note(f"Warning: a sample gives one image, so these are passed over: {listing(others, 3)}.")
    return sharded_images(source, shards, names, choice)


def _class_names(folder: Path) -> list[str]:
    """CLIP Benchmark keeps them above the folder of each split."""
    for file in (folder / NAMES_FILE, folder.parent / NAMES_FILE):
        if file.is_file():
            note(f"The classes are named by {file}.")
            return distinct_names([line.strip() for line in read_text(file).rstrip().splitlines()])
    return []


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with gzip.open(path) if path.name.lower().endswith("gz") else path.open("rb") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is cut short, damaged or no tar file. Download it again.") from None


def _members(file: IO[bytes] | gzip.GzipFile) -> Iterator[Member]:
    """`tarfile` takes longer over the headers than we over small images, and takes a cut for the end."""
    offset, long_name = 0, None
    while (header := file.read(BLOCK)) != bytes(BLOCK):
        digits, kind = header[124:136].strip(b" \0"), header[156:157]
        if len(header) < BLOCK or header[257:262] != b"ustar" or digits.strip(b"01234567"):
            raise EOFError
        offset, size = offset + BLOCK, int(digits or b"0", 8)
        if kind == b"L":
            long_name = file.read(min(size, MOST_BYTES)).rstrip(b"\0")
        elif kind == b"x":
            long_name = (match := PAX_PATH.search(file.read(min(size, MOST_BYTES)))) and match[1]
        else:
            prefix = header[345:500].partition(b"\0")[0] if header[262] == 0 else b""
            name = long_name or (prefix and prefix + b"/") + header[:100].partition(b"\0")[0]
            folder, slash, base = name.decode(errors="surrogateescape").rpartition("/")
            (stem, dot, suffix), long_name = base.partition("."), None
            if kind in b"0\0" and stem:  # Without a stem it is hidden, as macOS's ._1.jpg is.
                content = file.read(min(size, MOST_BYTES)) if suffix.lower() in LABEL_FILES else b""
                yield Member(folder + slash + stem, dot + suffix.lower(), offset, size, content)
        offset = file.seek(offset + size + -size % BLOCK)


def _label(path: Path, members: list[Member], names: list[str]) -> str | None:
    contents = {each.suffix[1:]: each.content for each in members if each.content}
    try:
        if own := [contents[key] for key in LABEL_KEYS if key in contents]:
            value = own[0].decode("utf-8-sig").strip()
        else:
            facts = json.loads(contents.get("json", b"{}"))
            values = [facts.get(key) for key in LABEL_KEYS] if isinstance(facts, dict) else []
            value = next((str(each) for each in values if isinstance(each, int | str)), "")
    except ValueError:
        raise InputError(
            f"{path}: the label of {members[0].key} cannot be read. Download it again."
        ) from None
    if value in ("", "-1"):
        return None
    if not (names and value.isdecimal()):
        return value
    if int(value) >= len(names):
        raise InputError(f"{path} has the label {value}, but {NAMES_FILE} names only {len(names):,} classes.")
    return names[int(value)]


def _images(shard: str, path: Path, images: list[Member], is_kept: np.ndarray) -> Iterator[tuple[str, bytes]]:
    with _opened(path) as file:
        for each in compress(images, is_kept):
            file.seek(each.offset or file.tell())
            yield f"{shard}/{each.key}{each.suffix}", file.read(each.size)
