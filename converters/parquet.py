"""Parquet shards as the Hugging Face hub has them: a struct of an image's bytes and path, and a label."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from fastood.converters.classes import distinct_names
from fastood.converters.columns import (
    Columns,
    check_no_labels,
    heading_word,
    label_column,
    named_column,
    object_column,
)
from fastood.converters.labels import class_names, group_name, label_text
from fastood.converters.shard_files import find_shards, partition_values
from fastood.converters.shards import NAMES_FILE, Choice, Shard, listed_class_names, sharded_images
from fastood.converters.writer import ImageSet
from fastood.images.opening import ImageSource
from fastood.system.errors import InputError, first_line, listing, suggestion
from fastood.system.faults import is_out_of_memory

BATCH_BYTES = 4 << 20
MOST_BATCH_ROWS = 64
BUFFER_BYTES = 1 << 20  # Without it a whole row group is read at once.
BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parquet_images(source: Path, columns: Columns, choice: Choice) -> ImageSet:
    files = find_shards(source, (".parquet",), choice.split)
    shards = []
    damaged = []
    for name, path in files.paths.items():
        with _opened(path) as file:
            names = _marked_names(file.schema_arrow)
            shards.append(_shard(name, path, file, columns, names or {}))
        if names is None and any(label.isdecimal() for label in shards[-1].labels):
            damaged.append(path)
    # A shard that pandas has rewritten has lost the names that the others keep.
    known = next((shard.names for shard in shards if shard.names), None) or listed_class_names(files)
    if damaged and not known:
        raise InputError(
            f"{damaged[0]}: its 'huggingface' metadata, which names the classes, cannot be read. "
            f"Download it again, or put the names in a {NAMES_FILE} beside it."
        )
    return sharded_images(source, files, shards, known, choice)


@contextmanager
def _opened(path: Path) -> Iterator[ParquetFile]:
    with path.open("rb") as content:
        try:
            yield ParquetFile(content, buffer_size=BUFFER_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError, MemoryError) as error:
            if is_out_of_memory(error):
                raise InputError(
                    f"Memory ran out while reading {path}. Free some, or write the shard again "
                    "with smaller row groups, such as row_group_size=100."
                ) from None
            raise InputError(
                f"{path} is cut short, damaged or no Parquet file: {first_line(error)} Download it again."
            ) from None


def _shard(name: str, path: Path, file: ParquetFile, columns: Columns, names: dict[str, list[str]]) -> Shard:
    schema = file.schema_arrow
    image = _image_column(path, schema, columns.image)
    partitions = partition_values(name)
    headings = [each for each in dict.fromkeys([*schema.names, *partitions]) if each != image]

    def values(heading: str | None) -> list[object]:
        if heading in schema.names:
            return file.read([heading], use_threads=False)[heading].to_pylist()
        value = partitions.get(heading or "", NULL_PARTITION)
        return [None if value == NULL_PARTITION else value] * file.metadata.num_rows

    free = [each for each in headings if each != columns.label]
    group = named_column(path, headings, columns.group, "--group") if columns.group else object_column(free)
    split = next((each for each in headings if heading_word(each) == "split"), None)
    label = columns.label and named_column(path, headings, columns.label, "--label")
    if not label and not columns.unlabelled:
        others = [
            each for each in headings if each not in (group, split) and not _holds_pictures(schema, each)
        ]
        label = label_column(path, others, names)
        if not label:
            check_no_labels(path, others, values)
    if label in schema.names and label not in names and pa.types.is_nested(schema.field(label).type):
        raise InputError(
            f"{path}: column {label!r} holds {schema.field(label).type}, not one class a row. "
            "Name another with --label, or pass --unlabelled."
        )
    where = f"{path}, column {label!r}"
    labels = [label_text(value, where) for value in values(label)]
    groups = list(map(group_name, values(group)))
    splits = ["" if value is None else str(value) for value in values(split)]
    if split in names:
        splits = [each or "" for each in class_names(path, splits, names[split])]
    read = partial(_images, name, path, image)
    return Shard(path, labels, groups, splits, read, names.get(label or "", []))


def _marked_names(schema: pa.Schema) -> dict[str, list[str]] | None:
    """Give the names of each column that `datasets` has marked as a ClassLabel. None stands for damage."""
    names = {}
    try:
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features") or {}
        for column, feature in features.items():
            if isinstance(feature, list):  # Older releases describe a list of values in this way.
                feature = feature[0]
            feature = feature.get("feature", feature)
            if isinstance(feature.get("names"), list):
                names[column] = distinct_names(list(map(str, feature["names"])))
            elif not isinstance(feature.get("names"), dict | None):  # A struct may have a field `names`.
                return None
    except (ValueError, AttributeError, IndexError):
        return None
    return names


def _is_image_struct(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0


def _holds_pictures(schema: pa.Schema, heading: str) -> bool:
    return any(each.name == heading and _is_image_struct(each.type) for each in schema)


def _image_column(path: Path, schema: pa.Schema, wanted: str | None) -> str:
    columns = [each.name for each in schema if each.type in BINARY_TYPES or _is_image_struct(each.type)]
    if not columns:
        raise InputError(
            f"{path} has no column of images, only {listing(schema.names)}. "
            "If one holds their paths, save the shard as CSV for `fastood convert table`."
        )
    if wanted is None and len(columns) > 1:
        raise InputError(f"{path} has images in {listing(columns)}. Choose one with --image.")
    if wanted is None:
        return columns[0]
    column = named_column(path, schema.names, wanted, "--image")
    if column not in columns:
        raise InputError(f"{path} has no images in column {column!r}. {suggestion(column, columns)}")
    return column


def _images(shard: str, path: Path, column: str, is_kept: np.ndarray) -> Iterator[tuple[str, ImageSource]]:
    with _opened(path) as file:
        batches = file.iter_batches(_batch_rows(file), columns=[column], use_threads=False)
        for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            if not is_kept[row]:
                continue
            content, own = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
            name = f"{shard}/{row}" + (f"/{Path(own).name}" if own else "")
            # `datasets` can leave an image in a file of its own.
            yield name, path.parent / own if own and content is None else content or b""


def _batch_rows(file: ParquetFile) -> int:
    """A batch is held several times over while it is decoded, so large images come one at a time."""
    groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
    row_bytes = max(group.total_byte_size // max(group.num_rows, 1) for group in groups)
    return max(1, min(BATCH_BYTES // max(row_bytes, 1), MOST_BATCH_ROWS))
