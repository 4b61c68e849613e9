"""Parquet shards as the Hugging Face hub has them: a struct of an image's bytes and path, and a label."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from fastood.converters.shards import Choice, Shard, distinct_names, find_shards, sharded_images
from fastood.converters.writer import ImageSet
from fastood.images.opening import ImageSource
from fastood.system.errors import InputError, first_line, listing, suggestion
from fastood.system.terminal import note

LABEL_COLUMNS = ("label", "labels", "class", "cls")
BATCH_ROWS = 64
BUFFER_BYTES = 1 << 20  # Without it a whole row group is read at once.


def parquet_images(
    source: Path, image: str | None, label: str | None, split: str | None, choice: Choice
) -> ImageSet:
    """`image` and `label` name columns. Without them the first shard's schema decides."""
    files, shards, order = find_shards(source, (".parquet",), split), list[Shard](), []
    for name, path in files.items():
        with _opened(path) as file:
            schema = file.schema_arrow
            names = _class_names(schema)
            image = _image_column(path, schema, image)
            if label or not shards:
                label = _label_column(path, schema, names, label)
            if label:
                classes = _classes(path, file.read([label])[label], label, names.get(label))
                order += names.get(label, [])
            else:
                classes = [None] * file.metadata.num_rows
        shards.append(Shard(classes, partial(_images, name, path, image)))
    return sharded_images(source, shards, order, choice)


@contextmanager
def _opened(path: Path) -> Iterator[ParquetFile]:
    with path.open("rb") as content:
        try:
            yield ParquetFile(content, buffer_size=BUFFER_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is cut short, damaged or no Parquet file: {first_line(error)} Download it again."
            ) from None


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Of each column that `datasets` has marked as a ClassLabel."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    return {
        column: distinct_names(list(map(str, facts["names"])))
        for column, facts in (features or {}).items()
        if isinstance(facts, dict) and facts.get("names")
    }


def _image_column(path: Path, schema: pa.Schema, wanted: str | None) -> str:
    columns = [
        each.name
        for each in schema
        if each.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(each.type) and each.type.get_field_index("bytes") >= 0)
    ]
    if not columns:
        raise InputError(f"{path} has no column of images, only {listing(schema.names)}.")
    if wanted is None and len(columns) > 1:
        raise InputError(f"{path} has images in {listing(columns)}. Choose one with --image.")
    if wanted not in (None, *columns):
        raise InputError(f"{path} has no images in a column {wanted!r}. {suggestion(str(wanted), columns)}")
    return wanted or columns[0]


def _label_column(
    path: Path, schema: pa.Schema, names: dict[str, list[str]], wanted: str | None
) -> str | None:
    if wanted:
        if wanted not in schema.names:
            raise InputError(f"{path} has no column {wanted!r}. {suggestion(wanted, schema.names)}")
        return wanted
    columns = [each for each in schema.names if each.lower() in LABEL_COLUMNS]
    columns = columns or [each for each in schema.names if each in names]
    if len(columns) > 1:
        raise InputError(f"{path} has labels in {listing(columns)}. Choose one with --label.")
    if not columns and len(schema.names) > 1:
        note(f"None of the columns {listing(schema.names)} is taken for labels. --label names one.")
    return columns[0] if columns else None


def _classes(path: Path, column: pa.ChunkedArray, title: str, names: list[str] | None) -> list[str | None]:
    if pa.types.is_nested(column.type):
        raise InputError(f"{path}: column {title!r} holds {column.type}, not one class a row. Use --label.")

    def class_of(value: object) -> str | None:
        if isinstance(value, float) and value.is_integer():  # As pandas leaves a column that has gaps.
            value = int(value)
        if value in (None, -1, "") or value != value:
            return None
        if isinstance(value, float | bytes):
            raise InputError(f"{path}: column {title!r} holds {value!r:.40}, which is no class. Use --label.")
        if not (names and isinstance(value, int)):
            return str(value)
        if not 0 <= value < len(names):
            raise InputError(f"{path} has the label {value}, but names only {len(names):,} classes.")
        return names[value]

    return list(map(class_of, column.to_pylist()))


def _images(shard: str, path: Path, column: str, is_kept: np.ndarray) -> Iterator[tuple[str, ImageSource]]:
    if not is_kept.any():
        return
    with _opened(path) as file:
        batches = file.iter_batches(BATCH_ROWS, columns=[column], use_threads=False)
        for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            if not is_kept[row]:
                continue
            content, own = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
            name = f"{shard}/{row}" + (f"/{Path(own).name}" if own else "")
            # `datasets` can leave an image in a file of its own.
            yield name, path.parent / own if own and content is None else content or b""
