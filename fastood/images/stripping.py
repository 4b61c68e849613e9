"""An image file without the metadata that Pillow may stumble on."""

import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

PNG_START, JPEG_START = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
# The segments that say what a JPEG's numbers mean, and the least length of a whole one.
JPEG_COLOURS = ((b"JFIF\0", 14), (b"Adobe", 12), (b"ICC_PROFILE\0", 15))
# Those that Pillow interprets: the resolution, XMP, and the pointers to EXIF, GPS and interoperability tags.
NEEDLESS_TIFF_TAGS = frozenset([282, 283, 296, 700, 34665, 34853, 40965])


def without_needless_metadata(source: Path | bytes) -> tuple[bytes, bytes] | None:
    """A PNG, JPEG or TIFF with only what bears on its pixels, and the EXIF block taken from a JPEG."""
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        start = file.read(8)
        if start == PNG_START:
            return start + b"".join(_needed_png_chunks(file.read())), b""
        if start.startswith(JPEG_START):
            return _bare_jpeg(start + file.read())
        if start.startswith((b"II*\0", b"MM\0*")):
            return _bare_tiff(start + file.read()), b""
    return None


def _needed_png_chunks(content: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(content):
        chunk = content[at : at + 12 + int.from_bytes(content[at : at + 4])]
        kind, sound = chunk[4:8], zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        # A capital marks a chunk that no reader may skip. Viewers skip any other whose checksum is wrong.
        if kind[:1].isupper() or (sound and kind in (b"tRNS", b"iCCP", b"eXIf")):
            yield chunk
        if kind == b"IEND":
            return
        at += len(chunk)


def _bare_jpeg(content: bytes) -> tuple[bytes, bytes]:
    kept, exif, at = [content[:2]], b"", 2
    while b"\xff\xc0" <= (marker := content[at : at + 2]) < b"\xff\xff" and marker != b"\xff\xda":
        segment = content[at : at + 2 + int.from_bytes(content[at + 2 : at + 4])]
        body, is_metadata = segment[4:], marker[1] >> 4 == 0xE
        if not is_metadata or any(
            body.startswith(name) and len(body) >= least for name, least in JPEG_COLOURS
        ):
            kept.append(segment)
        elif body.startswith(b"Exif\0\0"):
            exif = exif or body
        at += len(segment)
    return b"".join([*kept, content[at:]]), exif


def _bare_tiff(content: bytes) -> bytes:
    """The first image's list of tags is shortened in place, so that every offset holds."""
    order: Literal["little", "big"] = "little" if content.startswith(b"II") else "big"
    start = int.from_bytes(content[4:8], order)
    end = start + 2 + 12 * int.from_bytes(content[start : start + 2], order)
    tags = [content[at : at + 12] for at in range(start + 2, end, 12)]
    kept = [tag for tag in tags if int.from_bytes(tag[:2], order) not in NEEDLESS_TIFF_TAGS]
    shorter = len(kept).to_bytes(2, order) + b"".join(kept) + bytes(4)
    return content[:start] + shorter + content[start + len(shorter) :]
