"""An image file without the metadata that Pillow may stumble on."""

import io
import zlib
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from fastood.images.faults import BadImage

PNG_START, JPEG_START = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
TIFF_STARTS = (b"II*\0", b"MM\0*")
MAX_PNG_METADATA = 64 << 20  # Unpacked. Pillow's own limit refuses files that editors really write.
# The texts in which Pillow looks for an orientation.
PNG_ORIENTATIONS = (b"XML:com.adobe.xmp", b"Raw profile type exif")
# The segments that say what a JPEG's numbers mean, and the least length of a sound one.
JPEG_COLOURS = ((b"JFIF\0", 14), (b"Adobe", 12), (b"ICC_PROFILE\0", 15))
# Those that Pillow interprets: the resolution, XMP, and the pointers to EXIF, GPS and interoperability tags.
NEEDLESS_TIFF_TAGS = frozenset([282, 283, 296, 700, 34665, 34853, 40965])


class BareFile(NamedTuple):
    content: bytes
    info: dict[str, bytes | str]  # What was taken out but bears on the pixels, by the keys of `Image.info`.


def binary_file(source: Path | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def without_needless_metadata(source: Path | bytes) -> BareFile | None:
    """Of a PNG, JPEG or TIFF."""
    with binary_file(source) as file:
        start = file.read(8)
        if start == PNG_START:
            return _bare_png(start + file.read())
        if start.startswith(JPEG_START):
            return _bare_jpeg(start + file.read())
        if start.startswith(TIFF_STARTS):
            return BareFile(_bare_tiff(start + file.read()), {})
    return None


def _bare_png(content: bytes) -> BareFile:
    kept, metadata, at = [PNG_START], {}, len(PNG_START)
    while at < len(content):
        chunk = content[at : at + 12 + int.from_bytes(content[at : at + 4])]
        kind, sound = chunk[4:8], zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        name, _, body = chunk[8:-4].partition(b"\0")
        # A capital marks a chunk that no reader may skip. Viewers skip any other whose checksum is wrong.
        if kind[:1].isupper() or (sound and kind in (b"tRNS", b"eXIf")):
            kept.append(chunk)
        elif sound and kind == b"iCCP":
            metadata["icc_profile"] = kind, body
        elif sound and kind in (b"tEXt", b"zTXt", b"iTXt") and name in PNG_ORIENTATIONS:
            metadata[name.decode()] = kind, body
        if kind == b"IEND":
            break
        at += len(chunk)
    info: dict[str, bytes | str] = {}
    for key, (kind, body) in metadata.items():
        value = _unpacked(kind, body)
        if kind == b"iCCP" and len(value) > MAX_PNG_METADATA:
            raise BadImage(f"its colour profile passes {MAX_PNG_METADATA >> 20} MiB, the limit")
        info[key] = value if kind == b"iCCP" else value.decode("latin-1")
    return BareFile(b"".join(kept), info)


def _unpacked(kind: bytes, body: bytes) -> bytes:
    """What a PNG's chunk holds after its name: cut short just past the limit, and empty if it is damaged."""
    if kind == b"tEXt":
        return body
    if kind == b"iTXt":  # Whether it is packed, how, its language, its name in that language, and the text.
        is_packed, value = body.startswith(b"\1"), body[2:].split(b"\0", 2)[-1]
    else:
        is_packed, value = True, body[1:]
    try:
        return zlib.decompressobj().decompress(value, MAX_PNG_METADATA + 1) if is_packed else value
    except zlib.error:
        return b""


def _bare_jpeg(content: bytes) -> BareFile:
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
    return BareFile(b"".join([*kept, content[at:]]), {"exif": exif} if exif else {})


def _bare_tiff(content: bytes) -> bytes:
    """The first image's list of tags is shortened in place, so that every offset holds."""
    order: Literal["little", "big"] = "little" if content.startswith(b"II") else "big"
    start = int.from_bytes(content[4:8], order)
    end = start + 2 + 12 * int.from_bytes(content[start : start + 2], order)
    tags = [content[at : at + 12] for at in range(start + 2, end, 12)]
    kept = [tag for tag in tags if int.from_bytes(tag[:2], order) not in NEEDLESS_TIFF_TAGS]
    shorter = len(kept).to_bytes(2, order) + b"".join(kept) + bytes(4)
    return content[:start] + shorter + content[start + len(shorter) :]
