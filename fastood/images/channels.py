"""The values that Pillow's 8-bit modes would lose: deep greys, 16-bit colours, and channels kept as pages."""

import sys
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import II, TiffImageFile

from fastood.images.faults import BadImage

Tag = ExifTags.Base
UNSIGNED = 1  # A TIFF's SampleFormat.
WHITE_IS_ZERO, BLACK_IS_ZERO = 0, 1  # Its PhotometricInterpretation.
PLANAR = 2  # Its PlanarConfiguration, where one channel follows another.
THUMBNAIL_OR_MASK = 0b101  # Bits of its NewSubfileType.
UNSPECIFIED, PREMULTIPLIED = 0, 1  # Its ExtraSamples.
MAX_PAGES = 64  # That are looked at. A pyramid may put its smaller copies between the channels.
# libtiff gives values in the machine's byte order, which Pillow forgets for these.
NATIVE_ORDER = {"F;32BF": "F;32NF", "I;16BS": "I;16NS", "I;32BS": "I;32NS"}
JPEG2000_START = b"\xff\x4f\xff\x51"  # Of its code stream. The first channel's depth is 42 bytes on.
THREE_CHANNELS = "Save the three that matter as an RGB image"


class Channels(NamedTuple):
    file: Image.Image  # Loaded, for its metadata.
    values: np.ndarray  # [H, W, channels], without alpha.
    white: int | None  # By the declared depth. Signed and 32-bit integers have none.
    alpha: np.ndarray | None = None


class DeepGreyTiff(TiffImageFile):
    """A reader for the TIFFs of 12-bit and 16-bit greys that Pillow's table of layouts lacks.

    While Pillow chooses a decoder, the file poses as one that it knows and whose bytes unpack alike.
    """

    def _setup(self) -> None:
        tags = self.tag_v2
        bits, shade, order = tags.get(Tag.BitsPerSample), tags.get(Tag.PhotometricInterpretation), tags.prefix
        if bits not in ((12,), (16,)) or shade not in (None, WHITE_IS_ZERO, BLACK_IS_ZERO):
            raise SyntaxError("not deep greys")
        tags[Tag.PhotometricInterpretation] = BLACK_IS_ZERO
        if bits == (12,):  # They are packed in one way, whatever the file's byte order.
            tags._prefix = II
        super()._setup()
        tags._prefix = order
        if shade == WHITE_IS_ZERO:
            tags[Tag.PhotometricInterpretation] = shade


def read_channels(file: Image.Image, with_pages: bool) -> Channels | None:
    """None for an image that Pillow reads whole in 8 bits. That one is not loaded here."""
    if file.format == "TIFF" and len(file.getbands()) == 1 and extra_samples(file):
        raise BadImage(f"it has several bands, and does not say which are colours. {THREE_CHANNELS}")
    if _is_unread(file) and _has_deep_colour(file):
        return _deep_colour(file)
    if _is_unread(file) and file.format == "JPEG2000" and len(file.getbands()) > 1:
        _check_jpeg2000(file)
    if with_pages and _is_unread(file) and len(pages := _grey_pages(file)) > 1:
        return _stacked(pages)
    return deep_greys(file)


def deep_greys(file: Any) -> Channels | None:
    if file.mode != "F" and not file.mode.startswith("I"):
        return None
    tile = file.tile[0] if _is_unread(file) else None
    if tile and tile.codec_name == "libtiff" and tile.args[0] in NATIVE_ORDER:
        file = _decoded(file, NATIVE_ORDER[tile.args[0]])
    file.load()
    values = np.asarray(file)[..., None]
    if file.mode == "F":
        return Channels(file, values, 1)
    tags = _tags(file)
    if file.format == "TIFF" and file.mode == "I":
        is_unsigned = _first(tags, Tag.SampleFormat, UNSIGNED) == UNSIGNED  # Pillow reads all as signed.
        return Channels(file, values.view(np.uint32) if is_unsigned else values, None)
    white = 2 ** _first(tags, Tag.BitsPerSample, 16) - 1
    # Some writers put the image's own extremes, or a stale 255, in this tag. A depth that holds is believed.
    declared = _first(tags, Tag.MaxSampleValue, 0)
    if declared in [2**bits - 1 for bits in range(9, 16)] and values.max() <= declared < white:
        white = int(declared)
    return Channels(file, values, white)


def extra_samples(file: Image.Image) -> tuple[int, ...]:
    """What a TIFF says of each channel beyond its greys or colours."""
    return tuple(_tags(file).get(Tag.ExtraSamples, ()))


def _tags(file: Image.Image) -> Any:
    return getattr(file, "tag_v2", {})


def _first(tags: Any, tag: int, default: int) -> Any:
    return np.ravel(tags.get(tag, default)).tolist()[0]


def _is_unread(file: Any) -> bool:
    """A caller's image may have been loaded or drawn on, and then its pixels are all that counts."""
    return bool(getattr(file, "tile", None) and file.fp)


def _reopened(file: Any, page: int) -> Any:
    """The caller's image stays on its page, and unread."""
    file.fp.seek(0)
    again = type(file)(file.fp)
    again.seek(page)
    again.info = file.info | again.info
    return again


def _grey_pages(file: Any) -> list[Image.Image]:
    """Those of the first one's size. Others are its thumbnails, masks or smaller copies."""
    if file.format != "TIFF" or not file.is_animated or file.tell() or not _is_grey(file):
        return []
    pages: list[Image.Image] = []
    for number in range(MAX_PAGES):
        try:
            page = _reopened(file, number)
        except EOFError:
            break
        except SyntaxError:  # Pillow does not know this page's layout, as with a mask.
            continue
        is_extra = _first(page.tag_v2, Tag.NewSubfileType, 0) & THUMBNAIL_OR_MASK
        if page.size == file.size and _is_grey(page) and not is_extra:
            pages.append(page)
        if len(pages) > 3:
            raise BadImage(
                f"it has over three pages of greys, as channels or as a series. {THREE_CHANNELS}, "
                "or each page as a file"
            )
    return pages


def _is_grey(file: Image.Image) -> bool:
    return file.mode in ("L", "F") or file.mode.startswith("I")


def _stacked(pages: list[Image.Image]) -> Channels:
    planes = [deep_greys(page) or Channels(page, np.asarray(page)[..., None], 255) for page in pages]
    if len({plane.values.dtype for plane in planes}) > 1:
        raise BadImage(f"its pages differ in depth. {THREE_CHANNELS}")
    whites = [plane.white for plane in planes if plane.white]
    return Channels(pages[0], np.dstack([plane.values for plane in planes]), max(whites, default=None))


def _has_deep_colour(file: Any) -> bool:
    if file.mode not in ("RGB", "RGBA", "CMYK"):
        return False
    if file.format == "TIFF":
        return bool(_first(file.tag_v2, Tag.BitsPerSample, 8) == 16)
    tile = file.tile[0]
    if file.format == "PPM":
        return bool(tile.codec_name == "ppm" and tile.args[1] == 65535)
    return file.format == "PNG" and ";16" in tile.args


def _check_jpeg2000(file: Any) -> None:
    """Pillow gives only the top 8 bits of its colours, which is enough if they use their depth."""
    file.fp.seek(0)
    content = file.fp.read()
    bits = (content[content.find(JPEG2000_START) + 42] & 127) + 1
    if bits > 8 and np.ptp(np.asarray(file)[..., :3]) < 64:
        raise BadImage(
            f"its colours use little of their {bits} bits, of which Pillow reads only the top 8. Save it as "
            "a 16-bit PNG or TIFF"
        )


def _deep_colour(file: Any) -> Channels:
    """Pillow keeps one byte of each value. Told that the byte order is the other, it keeps the other byte."""
    if file.format == "PNG" and file.tile[0].args == "LA;16B":  # Its four bytes fit one pixel.
        loaded = _decoded(file, "RGBA")
        values = np.asarray(loaded).view(">u2")
        return Channels(loaded, values[..., :1], 65535, values[..., 1])
    order = "L" if getattr(_tags(file), "prefix", b"") == b"II" else "B"
    is_planar = _tags(file).get(Tag.PlanarConfiguration) == PLANAR
    if file.tile[0].codec_name == "libtiff":
        order = "L" if sys.byteorder == "little" else "B"
    if is_planar and (file.tile[0].codec_name == "libtiff" or file.mode == "CMYK"):
        raise BadImage(
            "Pillow cannot read all 16 bits of colours that are stored in separate planes like these. "
            "Save it with interleaved channels, or as a PNG"
        )
    high = _decoded(file, f";16{order}")
    low = _decoded(file, ";16B" if order == "L" else ";16L")
    values = np.asarray(high).astype(np.uint16) << 8 | np.asarray(low)
    if file.mode == "RGBA":
        return Channels(high, values[..., :3], 65535, values[..., 3])
    return Channels(high, values, 65535)


def _decoded(file: Any, layout: str) -> Image.Image:
    """`layout` is one of Pillow's raw modes, or the ending of one."""
    image = _reopened(file, file.tell())
    tiles = []
    for tile in image.tile:
        rawmode = tile.args if image.format == "PNG" else tile.args[0]
        bands = rawmode.partition(";")[0].upper() if layout.startswith(";") else ""
        if layout.startswith(";") and not bands:  # The plane of a band beyond the colours.
            continue
        if image.format == "TIFF":
            tiles.append(tile._replace(args=(bands + layout, *tile.args[1:])))
        else:
            codec = "raw" if image.format == "PPM" else tile.codec_name
            tiles.append(tile._replace(codec_name=codec, args=bands + layout))
    image.tile = tiles
    image.load()
    return image
