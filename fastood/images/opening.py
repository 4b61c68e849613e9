"""From an image file to the RGB pixels that a person sees on screen."""

import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from fastood.images.channels import DeepGreyTiff
from fastood.images.faults import BadImage, NeedsRange, TooLarge
from fastood.images.ranges import Span
from fastood.images.rendering import MAX_SOURCE_PIXELS, SPANS, as_seen
from fastood.images.stripping import TIFF_STARTS, binary_file, without_needless_metadata
from fastood.system.preparation import Preparation
from fastood.system.warning_filters import ignoring_warnings

# Named, since Pillow would also take a file for PostScript and hand it to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA", "PCX", "ICO", "PSD")
DICOM_SUFFIXES = (".dcm", ".dicom")
DICOM_ADVICE = "Export its pixels as a 16-bit PNG or TIFF first, as `dcm2pnm +on2` and pydicom can"
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp"]
    + [".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".avif", ".tga", ".pcx", ".ico", ".psd"]
    + [".heic", ".heif", ".hif"]
    # Pillow cannot read these. They count as images, so that none is passed over.
    + [".jxl", *DICOM_SUFFIXES]
)
HEIF_BRANDS = {b"ftyp" + brand for brand in b"heic heix heim heis hevc hevx hevm hevs mif1 msf1".split()}
HASH_BYTES = 16  # As a beton's catalog has them.
AS_IT_IS = Preparation()

ImageSource = Path | bytes | np.ndarray | Image.Image


def open_rgb(
    source: ImageSource,
    preparation: Preparation = AS_IT_IS,
    most_pixels: int = MAX_SOURCE_PIXELS,
    with_pages: bool = True,
) -> Image.Image:
    """`source` is a file, a file's bytes, a Pillow image, or uint8 pixels [H, W] or [H, W, 3].

    `preparation` says how to decode it; its steps are not taken here. `with_pages` takes a TIFF's pages of
    greys for its channels.
    """
    if isinstance(source, np.ndarray):
        return Image.fromarray(source).convert("RGB")
    try:
        with ignoring_warnings(module=r"PIL\."):  # Odd metadata, and a size limit lower than ours.
            try:
                return _read(source, preparation, most_pixels, with_pages, {})
            except (BadImage, MemoryError, Image.DecompressionBombError):
                raise
            except Exception:  # Pillow gives up on a file for a fault in any of its metadata.
                if isinstance(source, Image.Image) or not (bare := without_needless_metadata(source)):
                    raise
                return _read(bare.content, preparation, most_pixels, with_pages, bare.info)
    except Image.DecompressionBombError:
        raise TooLarge(f"it has more than {most_pixels:,} pixels, the limit") from None
    except Image.UnidentifiedImageError as error:
        raise BadImage(str(error) if isinstance(source, Image.Image) else _why_unread(source)) from None
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders report a broken file with many exception types.
        raise BadImage(getattr(error, "strerror", None) or str(error)) from None


def measured(source: ImageSource) -> list[Span]:
    """The values of an image of over 8 bits. Any other has none, and nor has a broken one."""
    try:
        return list(open_rgb(source).info.get(SPANS, []))
    except NeedsRange as fault:
        return fault.spans
    except BadImage:
        return []


def aspect_ratio(source: Path) -> float | None:
    """Its width over its height, as it is seen. Only a file's header is read, and a broken one has none."""
    with suppress(Exception), ignoring_warnings(module=r"PIL\."), _opened(source) as image:
        # The other formats turn an image themselves, or are seldom turned.
        is_turned = isinstance(image, JpegImageFile) and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return image.height / image.width if is_turned else image.width / image.height
    return None


def is_dicom(source: Path | bytes) -> bool:
    return _start(source)[128:] == b"DICM"


def content_hash(image: Image.Image) -> bytes:
    """Of an opened image, so that it is recognised in a file of any format or name."""
    return pixels_hash(image.height, image.width, image.tobytes())


def pixels_hash(height: int, width: int, pixels: bytes) -> bytes:
    return hashlib.blake2b(struct.pack("<II", height, width) + pixels, digest_size=HASH_BYTES).digest()


def _start(source: Path | bytes) -> bytes:
    with binary_file(source) as file:
        return file.read(132)


def _why_unread(source: Path | bytes) -> str:
    if is_dicom(source) or (isinstance(source, Path) and source.suffix.lower() in DICOM_SUFFIXES):
        return f"it is a DICOM file, which fastood does not read. {DICOM_ADVICE}"
    if _start(source).startswith(TIFF_STARTS):
        return (
            "it is a TIFF that is damaged or that Pillow does not read, such as one with many bands or with "
            "floating-point colours. Save greys or RGB, in 8 or 16 bits"
        )
    return "it is not in an image format that Pillow reads, such as JPEG or PNG"


def _read(
    source: Path | bytes | Image.Image,
    preparation: Preparation,
    most_pixels: int,
    with_pages: bool,
    info: dict[Any, Any],
) -> Image.Image:
    with _opened(source) as file:
        if file.width * file.height > most_pixels:
            raise Image.DecompressionBombError
        if (side := preparation.least_side) and file is not source:  # The caller's image keeps its size.
            file.draft(None, (side, side))
        file.info.update(info)
        return file.convert("RGB") if preparation.plain else as_seen(file, preparation, with_pages)


@contextmanager
def _opened(source: Path | bytes | Image.Image) -> Iterator[Image.Image]:
    """Never by its path: Pillow would map a plain TIFF into memory, and scramble it if it is to be turned."""
    if isinstance(source, TiffImageFile) and source.tile and source.filename and not source.tell():
        source = Path(os.fsdecode(source.filename))
    if isinstance(source, Image.Image):
        yield source  # The caller's, to close.
        return
    with binary_file(source) as file, _image(file) as image:
        yield image


def _image(file: BinaryIO) -> Image.Image:
    """Readers that Pillow lacks are called directly: to register one would change it for all its users."""
    try:
        return Image.open(file, "r", FORMATS)
    except Image.UnidentifiedImageError as unknown:
        file.seek(0)
        reader: Any = DeepGreyTiff
        if file.read(12)[4:] in HEIF_BRANDS:
            from pi_heif import HeifImageFile

            reader = HeifImageFile
        file.seek(0)
        try:
            return reader(file)
        except SyntaxError:  # A reader's word for a file that is not of its format.
            raise unknown from None
