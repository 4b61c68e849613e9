"""An opened image as a viewer shows it. Metadata that cannot be read is ignored."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms

from fastood.system.errors import listing

MAX_SOURCE_PIXELS = 150_000_000
# A deep image whose brightest pixel stays below this, of 255, most likely has fewer bits than it declares.
NEARLY_BLACK = 17
DARK = "fastood_nearly_black"  # A key of `Image.info`.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
WHITE_IS_ZERO = 0


class BadImage(Exception):
    """One image cannot be used; the message says why."""


class TooLarge(BadImage):
    """It has more pixels than a limit allows."""


def as_seen(file: Image.Image) -> Image.Image:
    if file.format == "TIFF" and file.mode == "I":
        raise BadImage("it holds signed or 32-bit integers, so white is unknown")
    # Pillow keeps only the high byte of a 16-bit colour, and only its decoder's name shows that.
    deep_colour = file.format in ("PNG", "TIFF") and ";16" in str(getattr(file, "tile", ""))
    file.load()  # This turns a TIFF or a HEIC, and reads what a PNG says after its pixels.
    image, profile = _eight_bit(file), file.info.get("icc_profile")
    deep = np.any(np.asarray(file)) if image is not file else deep_colour
    dark = deep and np.max(np.asarray(image.convert("RGB"))) < NEARLY_BLACK
    if (turn := _turn(file)) is not None:
        image = image.transpose(turn)
    alpha = None
    if image.has_transparency_data:
        grey = image.mode in ("L", "LA")
        image = image.convert("RGBA")
        alpha, image = image.getchannel("A"), image.convert("L" if grey else "RGB")
    elif image.mode == "P":
        image = image.convert("RGB")
    if isinstance(profile, bytes) and profile:
        with suppress(ImageCms.PyCMSError):  # Viewers, too, ignore a profile that does not fit.
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {DARK: bool(dark)}
    return image


def dark_note(names: list[str]) -> str:
    return (
        f"Warning: an image of over 8 bits that uses so little of its range comes out nearly black: "
        f"{listing(names, 2)}. If it has fewer bits than it declares, scale it to the whole range first."
    )


def _turn(file: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` writes all the tags again, and fails on any that is mistyped."""
    with suppress(Exception):  # The reader of EXIF has many exception types.
        return TURNS[int(file.getexif()[ExifTags.Base.Orientation])]
    return None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's `convert` clips deep greys at 255 where a viewer scales them."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    tags, values = getattr(image, "tag_v2", {}), np.asarray(image)
    white = 1 if image.mode == "F" else 2 ** int(np.ravel(tags.get(ExifTags.Base.BitsPerSample, 16))[0]) - 1
    darkest, brightest = values.min(), values.max()
    # Some writers put the image's own extremes, or a stale 255, in this tag. A depth that holds is believed.
    declared = np.ravel(tags.get(ExifTags.Base.MaxSampleValue, 0)).tolist()[0]
    if declared in [2**bits - 1 for bits in range(9, 16)] and brightest <= declared < white:
        white = int(declared)
    if not (darkest >= -white and brightest <= 2 * white):
        raise BadImage(f"its values run from {darkest} to {brightest}, not 0 to {white}, so white is unknown")
    levels = values * np.float64(255 / white)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:
        levels = 255 - levels
    if (clear := image.info.get("transparency")) is not None:
        levels[values == clear] = 255
    return Image.fromarray((levels + 0.5).clip(0, 255).astype(np.uint8))
