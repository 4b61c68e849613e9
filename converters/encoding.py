"""From a source image to the bytes that a beton stores."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image, ImageFile

from fastood.beton import reader
from fastood.beton.catalog import UNLABELLED
from fastood.images.faults import NeedsRange
from fastood.images.near_duplicates import thumbnail
from fastood.images.opening import BadImage, ImageSource, content_hash, open_rgb, pixels_hash
from fastood.images.ranges import Span
from fastood.images.rendering import EXTRA_BAND, SPANS
from fastood.images.resizing import resized
from fastood.images.stripping import JPEG_START
from fastood.system.preparation import Preparation, Step

MAX_SIDE = 4096
DECODABLE_COLOURS = ("Gray", "YCbCr", "RGB")  # FFCV cannot decode CMYK.
# For a plain original that cannot be stored as it is. Evaluation resizes to this side in any case.
FALLBACK_SIDE = 256
ELONGATED = 1.4  # Between 4:3 and 3:2. The central square of such an image lacks 29% of it.


class Sample(NamedTuple):
    name: str  # Recorded in the catalog; usually the path below the source folder.
    image: ImageSource
    label: int = UNLABELLED
    box: tuple[int, int, int, int] | None = None  # Left, top, right, bottom; clipped to the image.
    group: str = ""  # Names the object that it shows, where other images show that too.


class Encoded(NamedTuple):
    content: bytes
    height: int
    width: int
    content_hash: bytes
    is_jpeg: bool = False
    has_extra_band: bool = False  # Of the source, beyond its colours.
    is_elongated: bool = False  # Of the source.
    thumbnail: bytes = b""  # To find its near duplicates by.


class Unscaled(NamedTuple):
    """An image of over 8 bits, which waits for its set's range."""

    spans: list[Span]


@dataclass(frozen=True)
class Encoder:
    preparation: Preparation
    jpeg_quality: int | None
    thumbnails: bool = False

    def encode(self, sample: Sample) -> Encoded | Unscaled:
        if isinstance(sample.image, np.ndarray) and not sample.box and self._stores_as_it_is(sample.image):
            return _copied(sample.image)
        try:
            image = (_open_plain if self.preparation.plain else open_rgb)(sample.image, self.preparation)
        except NeedsRange as fault:
            if self.preparation.legacy:
                raise BadImage(str(fault)) from None
            return Unscaled(fault.spans)
        if image.info.get(SPANS) and not self.preparation.legacy:
            return Unscaled(image.info[SPANS])
        has_extra_band = bool(image.info.get(EXTRA_BAND))
        return self._encode(sample, image)._replace(
            has_extra_band=has_extra_band,
            is_elongated=_is_elongated(image.height, image.width),
            thumbnail=thumbnail(image) if self.thumbnails else b"",
        )

    def _stores_as_it_is(self, pixels: np.ndarray) -> bool:
        is_plain = not (
            self.preparation.steps or self.preparation.plain or self.jpeg_quality or self.thumbnails
        )
        return is_plain and pixels.shape[2:] == (3,) and max(pixels.shape) <= MAX_SIDE

    def _encode(self, sample: Sample, image: Image.Image) -> Encoded:
        if sample.box:
            left, top, right, bottom = sample.box
            box = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
            if box[0] >= box[2] or box[1] >= box[3]:
                raise BadImage(f"the box {sample.box} holds none of its pixels")
            image = image.crop(box)
        digest = content_hash(image)  # Before resizing, so that betons of any size or quality share it.
        source_size, keeps_shape = image.size, self.preparation.fit == "keep"
        image = resized(image, self.preparation.steps)
        if keeps_shape and self.preparation.plain:  # Nothing is encoded anew, so nothing is lost.
            if _can_be_kept(image) and (original := _original_jpeg(sample.image, image)):
                return Encoded(original, image.height, image.width, digest, is_jpeg=True)
            image = resized(image, [Step("shorter_side_at_most", FALLBACK_SIDE)])
        if keeps_shape and not _can_be_kept(image):
            raise BadImage(
                f"a stored image has at most {MAX_SIDE**2:,} pixels and {reader.MAX_SIDE:,} a side, "
                "so it needs a smaller --size"
            )
        if not keeps_shape and max(image.size) > MAX_SIDE:
            raise BadImage(f"a stored image is at most {MAX_SIDE} pixels a side, so it needs --size")
        if self.jpeg_quality is None:
            return Encoded(image.tobytes(), image.height, image.width, digest)
        if keeps_shape and image.size == source_size and (original := _original_jpeg(sample.image, image)):
            return Encoded(original, image.height, image.width, digest, is_jpeg=True)
        buffer = io.BytesIO()
        image.info.clear()
        image.save(buffer, "JPEG", quality=self.jpeg_quality)
        return Encoded(buffer.getvalue(), image.height, image.width, digest, is_jpeg=True)

    def encode_chunk(self, samples: list[Sample]) -> list[Encoded | Unscaled | BadImage]:
        results: list[Encoded | Unscaled | BadImage] = []
        for sample in samples:
            try:
                results.append(self.encode(sample))
            except BadImage as fault:
                results.append(fault)
        return results


def _copied(pixels: np.ndarray) -> Encoded:
    """For a small image, the way through Pillow would take most of a conversion's time."""
    height, width = pixels.shape[:2]
    content = pixels.tobytes()
    digest = pixels_hash(height, width, content)
    return Encoded(content, height, width, digest, is_elongated=_is_elongated(height, width))


def _is_elongated(height: int, width: int) -> bool:
    return max(height, width) > ELONGATED * min(height, width)


def _open_plain(source: ImageSource, preparation: Preparation) -> Image.Image:
    """OpenOOD takes a file that is cut short, and Pillow has only a global switch for that."""
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        return open_rgb(source, preparation)
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _can_be_kept(image: Image.Image) -> bool:
    return image.width * image.height <= MAX_SIDE**2 and max(image.size) <= reader.MAX_SIDE


def _original_jpeg(source: ImageSource, seen: Image.Image) -> bytes | None:
    """The source's own bytes, if they are a sound JPEG that shows `seen` without turning or a profile."""
    if not isinstance(source, Path | bytes):
        return None
    content = source if isinstance(source, bytes) else source.read_bytes()
    with suppress(ValueError):
        if content.startswith(JPEG_START) and simplejpeg.decode_jpeg_header(content)[2] in DECODABLE_COLOURS:
            decoded, wanted = simplejpeg.decode_jpeg(content), np.asarray(seen)
            # Applying an sRGB profile moves a few pixels by one level.
            if decoded.shape == wanted.shape and np.abs(decoded.astype(np.int16) - wanted).max() <= 1:
                return content
    return None
