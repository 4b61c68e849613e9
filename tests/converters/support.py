"""Small tables, tars and Parquet files, and what a converter makes of them."""

import io
import tarfile

import pyarrow as pa
from PIL import Image
from pyarrow.parquet import write_table

from tests.support import random_images

IMAGES = random_images(12)


def png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return content.getvalue()


PNGS = [png(pixels) for pixels in IMAGES]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def put_images(root, names):
    for name, content in zip(names, PNGS, strict=False):
        put(root / name, content)
    return root


def tar(members, mode="w"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, value in members:
            value = value.encode() if isinstance(value, str) else value
            info = tarfile.TarInfo(name)
            info.size = len(value)
            archive.addfile(info, io.BytesIO(value))
    return content.getvalue()


def put_parquet(path, count=None, metadata=None, **columns):
    count = count or len(next(iter(columns.values())))
    images = [{"bytes": content, "path": None} for content in PNGS[:count]]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_table(pa.table({"image": images, **columns}, metadata=metadata), path)
    return path


def classes_of(beton):
    """Give each image's class, or None."""
    return [[*beton.catalog.classes, None][label] for label in beton.labels]


def names_of(beton):
    return [beton.catalog.provenance.name(at) for at in range(len(beton))]
