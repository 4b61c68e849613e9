"""WebDataset's tar shards. A sample's small files and the keys of its JSON are its columns."""

import gzip
import json
import multiprocessing
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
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
from fastood.converters.labels import group_name, label_text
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


class Index(NamedTuple):
    """What one shard holds."""

    shard: Shard
    lone_label: str | None  # The key of a label that has no image.
    lone_image: str | None  # The name of an image that has no label.
    table: str | None  # The name of a file that may hold the labels of many images.


def webdataset_images(source: Path, columns: Columns, choice: Choice) -> ImageSet:
    files = find_shards(source, SUFFIXES, choice.split)
    indexes = _index_all(files.paths, columns)
    if not columns.unlabelled:
        _check_labels_are_matched(source, indexes)
    shards = [index.shard for index in indexes]
    return sharded_images(source, files, shards, listed_class_names(files), choice)


def _index_all(paths: dict[str, Path], columns: Columns) -> list[Index]:
    """`tarfile` takes about as long over a small image's headers as Pillow over its pixels."""
    index = partial(_index, columns=columns)
    workers = min(cpu_count(), len(paths))
    if workers == 1 or sum(path.stat().st_size for path in paths.values()) < MIN_POOLED_BYTES:
        return list(map(index, paths, paths.values()))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), follow_parent) as pool:
        return list(pool.map(index, paths, paths.values()))


def _index(name: str, path: Path, columns: Columns) -> Index:
    lone_label = lone_image = table = None
    images, labels, rows = [], [], []
    for sample in gather(read_members(path, _is_read), columns.image):
        image = _image(path, sample, columns.image)
        row = _row(path, sample, columns)
        label = row.values[row.label] if row.label else None
        if image is None and (row.label is None or isinstance(label, list)):
            table = table or _table(sample)
            continue
        if image is None:  # It counts as a broken image.
            lone_label = sample.key
            image = Member(sample.key, 0, 0, None)
        elif row.label is None:
            lone_image = image.name
        labels.append(label_text(label, f"{path}, {row.label!r} of {sample.key}"))
        # The catalog gets the field in lower case, as the library has it.
        images.append((sample.key + image.name[len(sample.key) :].lower(), image.offset, image.size))
        rows.append(row)
    read = partial(_images, name, path, images)
    shard = Shard(path, labels, _groups(path, rows, columns), _splits(rows), read)
    if not columns.unlabelled:
        _check_unlabelled_rows(path, rows, columns)
    return Index(shard, lone_label, lone_image, table)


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


def _row(path: Path, sample: TarSample, columns: Columns) -> Row:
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
    return Row(keys | files, _label_heading(path, tuple(files), tuple(keys), columns))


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
        word = heading_word(columns.label.removeprefix("json."))
        return next((each for each in files + keys if heading_word(each) == word), None)
    return label_column(path, files) or label_column(path, keys)


def _groups(path: Path, rows: list[Row], columns: Columns) -> list[str]:
    headings = _headings(rows)
    heading = object_column([each for each in headings if each != columns.label])
    if columns.group and rows:
        heading = named_column(path, headings, columns.group.removeprefix("json."), "--group")
    return [group_name(row.values.get(heading)) if heading else "" for row in rows]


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
    if table and not any(label for index in indexes for label in index.shard.labels):
        raise InputError(
            f"{source} has no labels in its samples, but holds {table}. If that has them, unpack the shards "
            "for `fastood convert table`. Otherwise pass --unlabelled."
        )


def _images(
    shard: str, path: Path, images: list[tuple[str, int, int]], is_kept: np.ndarray
) -> Iterator[tuple[str, bytes]]:
    with opened(path) as stream:
        for name, offset, size in compress(images, is_kept):
            if size:
                stream.seek(offset)
            content = stream.read(size)
            yield f"{shard}/{name}", gzip.decompress(content) if name.endswith(".gz") else content
