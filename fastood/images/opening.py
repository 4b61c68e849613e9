"""From an image file to the RGB pixels that a person sees on screen."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from fastood.images.rendering import MAX_PNG_METADATA, BadImage, as_seen
from fastood.images.stripping import without_needless_metadata
from fastood.system.preparation import Fit, Preparation, Shape, centre_corner, with_shorter_side

MAX_SOURCE_PIXELS = 150_000_000
# Named, since Pillow would also take a file for PostScript and hand it to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA", "PCX", "ICO", "PSD")
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp"]
    + [".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".avif", ".tga", ".pcx", ".ico", ".psd"]
    + [".heic", ".heif", ".hif"]
    + [".jxl"]  # Pillow cannot read it. It counts as an image, so that a photograph is never passed over.
)
HEIF_BRANDS = {b"ftyp" + brand for brand in b"heic heix heim heis hevc hevx hevm hevs mif1 msf1".split()}

ImageSource = Path | bytes | np.ndarray | Image.Image


def open_rgb(source: ImageSource, plain: bool = False) -> Image.Image:
    """`source` is a file, a file's bytes, a Pillow image, or uint8 pixels [H, W] or [H, W, 3].

    With `plain` its metadata is ignored, as in torchvision's and OpenOOD's loaders.
    """
    if isinstance(source, np.ndarray):
        return Image.fromarray(source).convert("RGB")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Odd metadata, and a size limit lower than ours.
            try:
                return _read(source, plain)
            except (BadImage, MemoryError, Image.DecompressionBombError):
                raise
            except Exception:  # Pillow gives up on a file for a fault in any of its metadata.
                if isinstance(source, Image.Image) or not (bare := without_needless_metadata(source)):
                    raise
                return _read(bare[0], plain, bare[1])
    except Image.DecompressionBombError:
        raise BadImage(f"it has more than {MAX_SOURCE_PIXELS:,} pixels, the limit") from None
    except Image.UnidentifiedImageError:
        raise BadImage("it is not in an image format that Pillow reads, such as JPEG or PNG") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders report a broken file with many exception types.
        if "MAX_TEXT" in str(error):
            raise BadImage(f"its colour profile passes {MAX_PNG_METADATA >> 20} MiB, the limit") from None
        raise BadImage(getattr(error, "strerror", None) or str(error)) from None


def _read(source: Path | bytes | Image.Image, plain: bool, exif: bytes = b"") -> Image.Image:
    with _opened(source) as file:
        if file.width * file.height > MAX_SOURCE_PIXELS:
            raise Image.DecompressionBombError
        if exif:
            file.info["exif"] = exif
        return file.convert("RGB") if plain else as_seen(file)


@contextmanager
def _opened(source: Path | bytes | Image.Image) -> Iterator[Image.Image]:
    """Never by its path: Pillow would map a plain TIFF into memory, and scramble it if it is to be turned."""
    if isinstance(source, TiffImageFile) and source.tile and source.filename and not source.tell():
        source = Path(os.fsdecode(source.filename))
    if isinstance(source, Image.Image):
        yield source  # The caller's, to close.
        return
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        is_heif = file.read(12)[4:] in HEIF_BRANDS
        if is_heif:
            import pi_heif

            pi_heif.register_heif_opener()
        with Image.open(file, "r", (*FORMATS, "HEIF") if is_heif else FORMATS) as image:
            yield image


def resize(image: Image.Image, preparation: Preparation) -> Image.Image:
    if preparation.trim_bottom:
        if image.height <= preparation.trim_bottom:
            raise BadImage(f"it is no taller than the {preparation.trim_bottom} pixels to cut off")
        image = image.crop((0, 0, image.width, image.height - preparation.trim_bottom))
    if preparation.size is None:
        return image
    if preparation.shorter_side:
        return centre_crop(resize_shorter_side(image, preparation.shorter_side), (preparation.size,) * 2)
    if preparation.fit == "keep":
        return resize_shorter_side(image, min(preparation.size, *image.size))
    return to_shape(image, (preparation.size, preparation.size), preparation.fit)


def resize_shorter_side(image: Image.Image, side: int) -> Image.Image:
    width, height = with_shorter_side(image.size, side)
    if width * height > MAX_SOURCE_PIXELS:
        raise BadImage(f"it is too narrow: at {width}x{height} it would pass {MAX_SOURCE_PIXELS:,} pixels")
    return image.resize((width, height), Image.Resampling.BILINEAR)


def centre_crop(image: Image.Image, shape: Shape) -> Image.Image:
    """Black beyond the image's edges."""
    top, left = centre_corner((image.height, image.width), shape)
    return image.crop((left, top, left + shape[1], top + shape[0]))


def to_shape(image: Image.Image, shape: tuple[int, int], fit: Fit) -> Image.Image:
    size = shape[1], shape[0]
    if fit == "crop":
        return ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    return image.resize(size, Image.Resampling.BILINEAR)
