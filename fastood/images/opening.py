"""From an image file to the RGB pixels that a person sees on screen."""

import io
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

from fastood.system.preparation import Fit, Preparation, Shape, centre_corner, with_shorter_side

MAX_SOURCE_PIXELS = 150_000_000
# Named, since Pillow would also take a file for PostScript and hand it to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA", "PCX", "ICO", "PSD")
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp"]
    + [".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".avif", ".tga", ".pcx", ".ico", ".psd"]
    # Pillow cannot read these. They count as images, so that a phone's photographs are never passed over.
    + [".heic", ".heif", ".jxl"]
)

ImageSource = Path | bytes | np.ndarray


class BadImage(Exception):
    """One image cannot be used; the message says why."""


def open_rgb(source: ImageSource, plain: bool = False) -> Image.Image:
    """`source` is a file, a file's bytes, or uint8 pixels [H, W] or [H, W, 3].

    With `plain` its metadata is ignored, as in torchvision's and OpenOOD's loaders.
    """
    if isinstance(source, np.ndarray):
        return Image.fromarray(source).convert("RGB")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Odd metadata, and a size limit lower than ours.
            with Image.open(
                io.BytesIO(source) if isinstance(source, bytes) else source, "r", FORMATS
            ) as file:
                if file.width * file.height > MAX_SOURCE_PIXELS:
                    raise Image.DecompressionBombError
                return file.convert("RGB") if plain else _as_seen(file)
    except Image.DecompressionBombError:
        raise BadImage(f"it has more than {MAX_SOURCE_PIXELS:,} pixels, the limit") from None
    except Image.UnidentifiedImageError:
        raise BadImage("it is not in an image format that Pillow reads, such as JPEG or PNG") from None
    except Exception as error:  # Pillow's decoders report a broken file with many exception types.
        raise BadImage(getattr(error, "strerror", None) or str(error)) from None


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


def _as_seen(file: Image.Image) -> Image.Image:
    profile = file.info.get("icc_profile")
    if file.format == "TIFF" and file.mode == "I":
        raise BadImage("it holds signed or 32-bit integers, so white is unknown")
    image = _eight_bit(ImageOps.exif_transpose(file))
    alpha = None
    if image.has_transparency_data:
        grey = image.mode in ("L", "LA")
        image = image.convert("RGBA")
        alpha, image = image.getchannel("A"), image.convert("L" if grey else "RGB")
    elif image.mode == "P":
        image = image.convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError):  # Viewers, too, ignore a profile that does not fit.
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's `convert` clips deep greys at 255 where a viewer scales them."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    white = 1 if image.mode == "F" else 65535
    deep = image if image.mode == "F" else image.convert("I")
    darkest, brightest = np.min(np.asarray(deep)), np.max(np.asarray(deep))
    if not (darkest >= -white and brightest <= 2 * white):
        raise BadImage(f"its values run from {darkest} to {brightest}, not 0 to {white}, so white is unknown")
    if (clear := deep.info.pop("transparency", None)) is not None:
        deep.paste(white, mask=Image.fromarray(np.asarray(deep) == clear))
    return deep.point(lambda value: value * (255 / white) + 0.5).convert("L")
