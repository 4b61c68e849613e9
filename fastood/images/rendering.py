"""An opened image as a viewer shows it. Metadata that cannot be read is ignored."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms

from fastood.images.channels import (
    PREMULTIPLIED,
    THREE_CHANNELS,
    UNSPECIFIED,
    WHITE_IS_ZERO,
    Channels,
    deep_greys,
    extra_samples,
    read_channels,
)
from fastood.images.faults import BadImage, NeedsRange
from fastood.images.ranges import Span, extremes_of, spans_of
from fastood.system.preparation import WHOLE_DEPTH, Preparation, Range

MAX_SOURCE_PIXELS = 150_000_000
# Keys of `Image.info`: the values of a deep image that was given no range, and whether a band was left out.
SPANS = "fastood_spans"
EXTRA_BAND = "fastood_extra_band"
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def as_seen(file: Image.Image, preparation: Preparation, with_pages: bool = True) -> Image.Image:
    channels = deep_greys(file) if preparation.legacy else read_channels(file, with_pages)
    spans: list[Span] = []
    if channels:
        file = channels.file
        if channels.white != 255 and preparation.range is None:
            spans = spans_of(channels.values, channels.white)
            _check_white(spans)
        image = _eight_bit(channels, preparation.range)
        alpha = channels.alpha
    else:
        file.load()  # This turns a TIFF or a HEIC, and reads what a PNG says after its pixels.
        image, alpha = _without_alpha(file)
    has_extra_band = UNSPECIFIED in extra_samples(file)
    if alpha is not None and not preparation.legacy and _is_band(alpha, file):
        has_extra_band = True
        alpha = None
    image = _in_srgb(image, file.info.get("icc_profile"))
    if alpha is not None:
        mask = Image.fromarray((alpha >> (_bits(alpha) - 8)).astype(np.uint8))
        if channels and PREMULTIPLIED in extra_samples(file):
            image = Image.merge("RGBa", [*image.split(), mask]).convert("RGBA").convert("RGB")
        image = Image.composite(image, Image.new("RGB", image.size, "white"), mask)
    if (turn := _turn(file)) is not None:
        image = image.transpose(turn)
    image.info = {SPANS: spans, EXTRA_BAND: has_extra_band}
    return image


def _check_white(spans: list[Span]) -> None:
    """Without a range, an image is scaled from its declared depth."""
    white = spans[0].white
    darkest, brightest = extremes_of(spans)
    if white is None or darkest < -white or brightest > 2 * white:
        raise NeedsRange("white is unknown", spans)


def _eight_bit(channels: Channels, value_range: Range | None) -> Image.Image:
    """Pillow's `convert` clips deep values at 255 where a viewer scales them."""
    file, values = channels.file, channels.values
    low, high = _black_and_white(channels, value_range)
    if (low, high) == WHOLE_DEPTH and len(file.getbands()) > 1:
        levels = (values >> 8).astype(np.float64)  # As Pillow gives a 16-bit colour.
    else:
        levels = (values - np.float64(low)) * (255 / (high - low))
    shade = getattr(file, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    if shade == WHITE_IS_ZERO and channels.white != 255:  # Pillow inverts 8-bit greys itself.
        levels = 255 - levels
    if (clear := file.info.get("transparency")) is not None:
        levels[(values == clear).all(2)] = 255
    pixels = np.nan_to_num((levels + 0.5).clip(0, 255), copy=False).astype(np.uint8)
    bands = [Image.fromarray(pixels[..., channel]) for channel in range(pixels.shape[2])]
    if len(bands) == 2:
        bands.append(Image.new("L", bands[0].size))
    return Image.merge({1: "L", 3: "RGB", 4: "CMYK"}[len(bands)], bands)


def _black_and_white(channels: Channels, value_range: Range | None) -> Range:
    white = channels.white
    if white == 255:  # Pages of 8 bits.
        return 0, white
    if value_range not in (None, WHOLE_DEPTH) or white is None:
        return value_range or WHOLE_DEPTH
    if value_range and white == 1 and np.any(channels.values > 2):  # Floats may hold 16-bit values.
        return WHOLE_DEPTH
    return 0, white


def _without_alpha(image: Image.Image) -> tuple[Image.Image, np.ndarray | None]:
    if not image.has_transparency_data:
        return image.convert("RGB") if image.mode == "P" else image, None
    mode = "L" if image.mode in ("L", "LA") else "RGB"
    image = image.convert("RGBA")
    return image.convert(mode), np.asarray(image.getchannel("A"))


def _bits(alpha: np.ndarray) -> int:
    """Where a 16-bit file holds 12-bit values, 4095 is opaque."""
    return max(8, int(alpha.max()).bit_length())


def _is_band(alpha: np.ndarray, file: Image.Image) -> bool:
    """Whether the channel is a measurement, such as near infrared, that its writer has marked as alpha.

    Transparency is even, or it leaves most pixels opaque or clear. Outside a TIFF it may also be a fade.
    """
    opaque = np.count_nonzero(alpha == 2 ** _bits(alpha) - 1)
    visible = np.count_nonzero(alpha)
    # The tiles of a map may be largely empty, and drawings have thin soft lines.
    compared = visible if file.format == "TIFF" else alpha.size
    if 2 * (visible - opaque) <= compared or alpha.min() == alpha.max():
        return False
    if PREMULTIPLIED in extra_samples(file):
        if _is_fade(alpha):
            return False
        raise BadImage(
            "its premultiplied alpha looks like a picture, such as near infrared, and not like transparency. "
            f"{THREE_CHANNELS}"
        )
    return file.format == "TIFF" or not _is_fade(alpha)


def _is_fade(alpha: np.ndarray) -> bool:
    """A fade is smooth, and ends in opaque or in clear."""
    if alpha.min() > 0 and alpha.max() < 2 ** _bits(alpha) - 1:
        return False
    curvature = np.abs(np.diff(alpha.astype(np.int32), 2))
    level = max(1, int(np.ptp(alpha)) // 255)  # Rounding bends a fade by up to one.
    return bool(curvature.sum() <= level * curvature.size)


def _in_srgb(image: Image.Image, profile: object) -> Image.Image:
    if isinstance(profile, bytes) and profile:
        with suppress(ImageCms.PyCMSError):  # Viewers, too, ignore a profile that does not fit.
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return image.convert("RGB")


def _turn(file: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` writes all the tags again, and fails on any that is mistyped."""
    with suppress(Exception):  # The reader of EXIF has many exception types.
        return TURNS[int(file.getexif()[ExifTags.Base.Orientation])]
    return None
