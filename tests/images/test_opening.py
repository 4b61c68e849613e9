"""Files that declare how they are to be read, and files whose metadata is odd."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from fastood.images.opening import BadImage, open_rgb
from tests.image_files import (
    ASCII,
    BYTE,
    FLOAT,
    LONG,
    SHORT,
    SIGNED_RATIONAL,
    UNDEFINED,
    chunk,
    directory,
    saved,
    tiff,
)
from tests.support import ROOT

GREYS = np.array([[10, 20, 30], [40, 50, 60]], np.uint8)
UPRIGHT = {
    1: GREYS,
    2: GREYS[:, ::-1],
    3: GREYS[::-1, ::-1],
    4: GREYS[::-1],
    5: GREYS.T,
    6: [[40, 10], [50, 20], [60, 30]],
    7: GREYS[::-1, ::-1].T,
    8: GREYS.T[::-1],
}


def jpeg_with(marker, body):
    """Red, 16 wide and 8 high, and as a camera writes it: without a JFIF segment."""
    plain = saved(Image.new("RGB", (16, 8), "red"), "JPEG")
    return plain[:2] + struct.pack(">BBH", 255, marker, len(body) + 2) + body + plain[20:]


@pytest.fixture
def seen(tmp_path):
    def read(content):
        (tmp_path / "image").write_bytes(content)
        pixels = np.asarray(open_rgb(tmp_path / "image"))
        assert np.array_equal(pixels, open_rgb(content))
        return pixels

    return read


@pytest.mark.parametrize("orientation", UPRIGHT)
def test_every_orientation_comes_out_upright(seen, tmp_path, orientation):
    (exif := Image.Exif())[274] = orientation
    files = [saved(Image.fromarray(GREYS), kind, exif=exif, lossless=True) for kind in ("PNG", "WEBP")]
    files += [saved(Image.fromarray(GREYS).convert(mode), "TIFF", exif=exif) for mode in ("P", "RGB", "RGBA")]
    files += [
        tiff(np.round(GREYS * ((2**bits - 1) / 255)).astype(int), bits, order, {274: orientation}, deflate)
        for bits in (16, 12, 8)
        for order in "<>"
        for deflate in (True, False)
    ]
    for content in files:
        assert np.array_equal(seen(content)[..., 0], UPRIGHT[orientation])
    with Image.open(tmp_path / "image") as opened:  # As a user's program hands it to a detector.
        assert np.array_equal(np.asarray(open_rgb(opened))[..., 0], UPRIGHT[orientation])


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
def test_greys_follow_their_depth_and_which_end_is_white(seen, bits, order, deflate):
    values = [[0, (2**bits - 1) // 5, 2**bits - 1]]
    assert seen(tiff(values, bits, order, {}, deflate))[0, :, 0].tolist() == [0, 51, 255]
    assert seen(tiff(values, bits, order, {262: 0}, deflate))[0, :, 0].tolist() == [255, 204, 0]


@pytest.mark.parametrize(("most", "grey"), [(4095, 255), (16383, 64), (255, 16), (5000, 16), (1023, 16)])
def test_a_declared_maximum_counts_only_if_it_is_a_depth_that_holds(seen, most, grey):
    assert seen(tiff([[0, 4095]], 16, more={281: most}))[0, 1, 0] == grey


def test_every_16_bit_grey_is_rounded_to_the_nearest_level(seen):
    values = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    for kind in ("PNG", "TIFF", "PPM"):
        assert np.array_equal(seen(saved(Image.fromarray(values), kind))[..., 0], np.round(values / 257))
    assert seen(b"P5 2 1 4095 " + struct.pack(">2H", 819, 4095))[0, :, 0].tolist() == [51, 255]


@pytest.mark.parametrize("tag", [270, 281, 282, 283, 296, 306, 700, 34665, 34675, 34853, 40965])
def test_a_mistyped_tag_costs_neither_the_image_nor_its_orientation(seen, tag):
    odd = [(BYTE, 1, b"\1"), (ASCII, 2, b"7"), (ASCII, 0, b""), (SHORT, 2, b"\1\0\2\0"), (UNDEFINED, 1, b"x")]
    odd += [(LONG, 1, b"\xff\xff\xff\x7f"), (SIGNED_RATIONAL, 1, b"\x08"), (FLOAT, 1, b"\0\0\x80\xbf")]
    for value in odd:
        tags = {274: 6, 282: 72, 283: 72, 296: 3, tag: value}
        pixels = seen(jpeg_with(0xE1, b"Exif\0\0" + directory("<", tags)))
        assert pixels.shape == (16, 8, 3) and pixels[..., 0].min() > 250, value
        assert seen(tiff(GREYS.astype(int) * 257, 16, more=tags))[..., 0].tolist() == UPRIGHT[6], value


@pytest.mark.parametrize("block", [b"", b"nonsense", b"II*\0\xff\xff\xff\xff", b"MM\0*\0\0\0\x08\xff\xff"])
def test_an_unreadable_exif_block_is_ignored(seen, block):
    red = Image.new("RGB", (16, 8), "red")
    files = [saved(red, kind, exif=b"Exif\0\0" + block) for kind in ("PNG", "WEBP", "JPEG")]
    for content in [*files, jpeg_with(0xE1, b"Exif\0\0" + block)]:
        assert seen(content).shape == (8, 16, 3)


@pytest.mark.parametrize(
    ("marker", "body"), [(0xE0, b"JFIF"), (0xE2, b"ICC_PROFILE\0"), (0xED, b"Photoshop 3.0\x008BIM\4\4")]
)
def test_a_jpeg_segment_that_is_cut_short_is_ignored(seen, marker, body):
    assert seen(jpeg_with(marker, body))[..., 0].min() > 250


def test_a_png_keeps_its_pixels_whatever_its_other_chunks_hold(seen, monkeypatch):
    (exif := Image.Exif())[274] = 6
    plain = saved(Image.fromarray(GREYS), "PNG", exif=exif)
    long = b"name\0\0" + zlib.compress(b"x" * (2 << 20))
    chunks = [chunk(b"zTXt", long), chunk(b"iCCP", long), chunk(b"tEXt", b"a\0b", damage=1)]
    chunks += [chunk(b"pHYs", b"\1"), chunk(b"zTXt", b"name\0\7"), chunk(b"iCCP", long, damage=1)]
    for extra in chunks:
        for at in (33, len(plain) - 12):  # Before the pixels, and after them.
            assert seen(plain[:at] + extra + plain[at:])[..., 0].tolist() == UPRIGHT[6]

    monkeypatch.setattr("fastood.images.stripping.MAX_PNG_METADATA", 1000)
    assert seen(plain[:33] + chunks[0] + plain[33:]).shape == (3, 2, 3)
    with pytest.raises(BadImage, match="its colour profile passes"):
        seen(plain[:33] + chunks[1] + plain[33:])


def test_png_metadata_that_is_too_long_for_pillow_still_counts(seen):
    bare, filler = saved(Image.fromarray(GREYS), "PNG"), b" " * (2 << 20)
    xmp, exif = b'tiff:Orientation="6"' + filler, b"\nexif\n26\n" + directory("<", {274: 6}).hex().encode()
    comment = chunk(b"zTXt", b"comment\0\0" + zlib.compress(filler))
    for extra in (
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(xmp)),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp) + comment,
        chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(exif + filler)),
        chunk(b"tEXt", b"Raw profile type exif\0" + exif) + comment,
    ):
        assert seen(bare[:33] + extra + bare[33:])[..., 0].tolist() == UPRIGHT[6]

    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    red = saved(Image.new("RGB", (1, 1), "red"), "PNG", icc_profile=swapped + filler)
    np.testing.assert_allclose(seen(red)[0, 0], (0, 0, 255), atol=3)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_missing_pixels_are_still_refused(kind):
    whole = saved(Image.effect_noise((64, 64), 50), kind)
    for length in (9, 30, len(whole) // 2):
        with pytest.raises(BadImage):
            open_rgb(whole[:length])


def test_a_phones_heic_is_read_and_turned_once(seen):
    """The file stores a red left half and a blue right half, 32 wide and 16 high, with orientation 6."""
    pixels = seen((ROOT / "tests/fixtures/images/turned.heic").read_bytes())
    assert pixels.shape == (32, 16, 3)
    np.testing.assert_allclose(pixels[[2, -3], 8], [(255, 0, 0), (0, 0, 255)], atol=8)
