"""WebDataset's tar shards. A sample's small files and the keys of its JSON are its columns."""

import gzip
import json
import multiprocessing
import re
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from fastood.converters.columns import (
    Columns,
    check_no_labels,
    heading_word,
    label_column,
    named_column,
    object_column,
)
from fastood.converters.labels import BadLabel, group_name, label_text
from fastood.converters.shard_files import find_shards
from fastood.converters.shards import Choice, Shard, listed_class_names, sharded_images
from fastood.converters.split_names import SPLITS
from fastood.converters.tar_samples import AUXILIARY, TarSample, gather, is_image, last_suffix
from fastood.converters.tars import Member, opened, read_members
from fastood.converters.writer import ImageSet
from fastood.system.children import follow_parent
from fastood.system.errors import InputError, listing, suggestion

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
TABLE_FILE = re.compile(r"\.(csv|tsv|jsonl?|parquet)$|labels?\.txt$", re.IGNORECASE)
MOST_TEXT_BYTES = 1 << 12
MOST_JSON_BYTES = 1 << 24
MIN_POOLED_BYTES = 1 << 25  # Less than this is indexed before the workers would have started.


class Row(NamedTuple):
    """A sample's values by their headings, and the heading of its label."""

    values: dict[str, object]
    label: str | None


@dataclass
class Index:
    """What one shard holds. The first four lists have an entry for each image."""

    images: list[tuple[str, int, int]] = field(default_factory=list)  # Names, offsets and sizes.
    labels: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    lone_label: str | None = None  # The key of a label that has no image.
    lone_image: str | None = None  # The name of an image that has no label.
    table: str | None = None  # The name of a file that may hold the labels of many images.


def webdataset_images(source: Path, columns: Columns, choice: Choice) -> ImageSet:
    files = find_shards(source, SUFFIXES, choice.split)
    indexes = _index_all(list(files.paths.values()), columns)
    if not columns.unlabelled:
        _check_labels_are_matched(source, indexes)
    names = listed_class_names(files)
    shards = []
    for (name, path), index in zip(files.paths.items(), indexes, strict=True):
        read = partial(_images, name, path, index.images)
        shards.append(Shard(path, index.labels, index.groups, index.splits, names, read))
    return sharded_images(source, files, shards, choice)


def _index_all(paths: list[Path], columns: Columns) -> list[Index]:
    """`tarfile` takes about as long over a small image's headers as Pillow over its pixels."""
    index = partial(_index, columns=columns)
    workers = min(cpu_count(), len(paths))
    if workers == 1 or sum(path.stat().st_size for path in paths) < MIN_POOLED_BYTES:
        return list(map(index, paths))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), follow_parent) as pool:
        return list(pool.map(index, paths))


def _index(path: Path, columns: Columns) -> Index:
    index = Index()
    rows = []
    for sample in gather(read_members(path, _is_read), columns.image):
        image = _image(path, sample, columns.image)
        files, keys = _values(path, sample)
        label = _label_heading(path, tuple(files), tuple(keys), columns)
        row = Row(keys | files, label)
        if image is None and (label is None or isinstance(row.values[label], list)):
            index.table = index.table or _table(sample)
            continue
        if image is None:  # It counts as a broken image.
            index.lone_label = sample.key
            image = Member(sample.key, 0, 0, None)
        elif label is None:
            index.lone_image = image.name
        try:
            index.labels.append(label_text(row.values[label]) if label else "")
        except BadLabel as fault:
            raise InputError(f"{path}, {label!r} of {sample.key}: {fault}") from None
        index.images.append((_catalog_name(sample.key, image), image.offset, image.size))
        rows.append(row)
    index.groups = _groups(path, rows, columns)
    index.splits = _splits(rows)
    if not columns.unlabelled:
        _check_unlabelled_rows(path, rows, columns)
    return index


def _table(sample: TarSample) -> str | None:
    """Find a file that may hold the labels of many images."""
    return next((each.name for each in sample.fields.values() if TABLE_FILE.search(each.name)), None)


def _is_read(name: str, size: int) -> bool:
    return not is_image(name) and size <= (
        MOST_JSON_BYTES if last_suffix(name) == "json" else MOST_TEXT_BYTES
    )


def _image(path: Path, sample: TarSample, wanted: str | None) -> Member | None:
    fields = list(filter(is_image, sample.fields))
    if not fields:
        return None
    if wanted:
        return sample.fields[named_column(f"{path}, {sample.key}", fields, wanted, "--image")]
    if len(fields) > 1:
        fields = [each for each in fields if not AUXILIARY.search(each)] or fields
    if len(fields) > 1:
        raise InputError(
            f"{path}: {sample.key} has the images {listing(fields)}, since a key ends at its first dot. "
            "Choose one with --image or, if they are not one sample, take the dots out of their names."
        )
    return sample.fields[fields[0]]


def _values(path: Path, sample: TarSample) -> tuple[dict[str, object], dict[str, object]]:
    """Give the values of a sample's other files, and those of its JSON's keys and its folder."""
    files: dict[str, object] = {}
    keys: dict[str, object] = {"folder": sample.key.rpartition("/")[0]}
    for name, member in sample.fields.items():
        if not is_image(name):
            value = _decoded(path, member)
            if isinstance(value, dict):
                keys |= _flattened(value)
            else:
                files[name] = value
    return files, keys


def _decoded(path: Path, member: Member) -> object:
    """Give a file's JSON or text, or else its bytes."""
    content = member.content
    if content is None:
        return b"..."
    try:
        if member.name.lower().endswith(".gz"):
            content = gzip.decompress(content)
        if last_suffix(member.name) == "json" and content:
            return json.loads(content)
    except (ValueError, OSError, EOFError, zlib.error):
        raise InputError(f"{path}: {member.name} is damaged. Download the shard again.") from None
    text = content.decode("utf-8-sig", errors="replace")
    return content if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text else text


def _flattened(tree: dict[str, object], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


@lru_cache(maxsize=256)
def _label_heading(path: Path, files: tuple[str, ...], keys: tuple[str, ...], columns: Columns) -> str | None:
    """A label's own file counts before a key of the JSON, which often repeats it."""
    if columns.unlabelled:
        return None
    if columns.label:
        return _field(files + keys, columns.label)
    return label_column(path, files) or label_column(path, keys)


def _field(headings: Iterable[str], typed: str) -> str | None:
    word = heading_word(typed.removeprefix("json."))
    return next((each for each in headings if heading_word(each) == word), None)


def _groups(path: Path, rows: list[Row], columns: Columns) -> list[str]:
    headings = _headings(rows)
    heading = object_column([each for each in headings if each != columns.label])
    if columns.group and rows:
        heading = named_column(path, headings, columns.group.removeprefix("json."), "--group")
    if not heading:
        return [""] * len(rows)
    return [group_name(row.values.get(heading)) for row in rows]


def _splits(rows: list[Row]) -> list[str]:
    """Give each sample's split field, or else its folder if the tar has one for each of several splits."""
    splits = [str(row.values.get("split") or "") for row in rows]
    if any(splits):
        return splits
    by_folder = {}
    for folder in {str(row.values["folder"]) for row in rows}:
        by_folder[folder] = next((part for part in folder.split("/") if part.casefold() in SPLITS), "")
    if all(by_folder.values()) and len(set(by_folder.values())) > 1:
        return [by_folder[str(row.values["folder"])] for row in rows]
    return splits


def _headings(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(heading for row in rows for heading in row.values))


def _check_unlabelled_rows(path: Path, rows: list[Row], columns: Columns) -> None:
    """Refuse samples without a label whose other fields may be one."""
    bare = [row for row in rows if row.label is None]
    if not bare:
        return
    if columns.label:
        if len(bare) == len(rows):
            advice = suggestion(columns.label, _headings(bare))
            raise InputError(f"--label: {path} has no column {columns.label!r}. {advice}")
        return
    # What the labelled samples have beside their label is no label.
    known = {columns.group, *_headings([row for row in rows if row.label is not None])}
    if len({str(row.values["folder"]) for row in bare}) == 1:
        known.add("folder")
    headings = [each for each in _headings(bare) if each not in known]
    check_no_labels(path, headings, lambda heading: [row.values.get(heading) for row in bare])


def _check_labels_are_matched(source: Path, indexes: list[Index]) -> None:
    """With --skip-bad, labels that lie apart from their images would all be dropped as broken."""
    label = next((index.lone_label for index in indexes if index.lone_label), None)
    image = next((index.lone_image for index in indexes if index.lone_image), None)
    table = next((index.table for index in indexes if index.table), None)
    if label and image:
        raise InputError(
            f"{source} has labels without an image, such as {label}'s, and images without a label, such as "
            f"{image}. Give both one name up to the suffix, in one shard, or pass --unlabelled."
        )
    if table and not any(label for index in indexes for label in index.labels):
        raise InputError(
            f"{source} has no labels in its samples, but holds {table}. If that has them, unpack the shards "
            "for `fastood convert table`. Otherwise pass --unlabelled."
        )


def _catalog_name(key: str, image: Member) -> str:
    """The field is in lower case, as the library has it."""
    return key + image.name[len(key) :].lower()


def _images(
    shard: str, path: Path, images: list[tuple[str, int, int]], is_kept: np.ndarray
) -> Iterator[tuple[str, bytes]]:
    with opened(path) as stream:
        for name, offset, size in compress(images, is_kept):
            if size:
                stream.seek(offset)
            content = stream.read(size)
            yield f"{shard}/{name}", gzip.decompress(content) if name.endswith(".gz") else content
