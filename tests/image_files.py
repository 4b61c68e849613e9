"""Image files that are written byte by byte, so that Pillow is not its own oracle."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

BYTE, ASCII, SHORT, LONG, UNDEFINED, SIGNED_RATIONAL, FLOAT = 1, 2, 3, 4, 7, 10, 11


def directory(order, tags):
    """A TIFF header and one list of tags. A value is a short, or a type, a count and four bytes."""
    entries = [
        struct.pack(f"{order}HHI4s", tag, *value)
        if isinstance(value, tuple)
        else struct.pack(f"{order}HHIH2x", tag, SHORT, 1, value)
        for tag, value in sorted(tags.items())
    ]
    start = b"II*\0" if order == "<" else b"MM\0*"
    return start + struct.pack(f"{order}IH", 8, len(entries)) + b"".join(entries) + bytes(4)


def tiff(values, bits=8, order="<", more=(), deflate=False):
    values = np.array(values)
    if bits == 12:
        rows = ("".join(f"{value:03x}" for value in row) for row in values)
        pixels = b"".join(bytes.fromhex(row + "0" * (len(row) % 2)) for row in rows)
    else:
        pixels = values.astype(f"{order}u{bits // 8}").tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    tags = {256: values.shape[1], 257: len(values), 258: bits, 259: 8 if deflate else 1, 262: 1, 273: 0}
    tags |= {278: len(values), 279: len(pixels), **dict(more)}
    return directory(order, tags | {273: len(directory(order, tags))}) + pixels


def chunk(kind, body, damage=0):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body) ^ damage)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def raw_tiff(values, order="<", more=(), deflate=False):
    """Of [H, W, channels] in their own type. With three channels or more it is RGB."""
    height, width, channels = values.shape
    pixels = values.astype(values.dtype.newbyteorder(order)).tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflate else 1, 273: 0}
    tags |= {262: 2 if channels > 2 else 1, 277: channels, 278: height, 279: len(pixels)}
    tags |= {339: " uif".index(values.dtype.kind), **dict(more)}
    return directory(order, tags | {273: len(directory(order, tags))}) + pixels


def deep_png(values):
    """Of 16-bit [H, W, channels]."""
    height, width, channels = values.shape
    header = struct.pack(">2I5B", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def paged_tiff(pages):
    first, *others = map(Image.fromarray, pages)
    return saved(first, "TIFF", save_all=True, append_images=others)


def save_files(folder, contents):
    """`contents` maps each path below `folder` to its bytes."""
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
