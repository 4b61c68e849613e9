"""Colours of 16 bits, further bands and channels as pages; and the files that get advice."""

import io

import numpy as np
import pytest
from PIL import Image

from fastood.images.opening import BadImage, open_rgb
from fastood.system.preparation import Preparation
from tests.image_files import deep_png, paged_tiff, raw_tiff, save_files, saved

BANDS = np.random.default_rng(0).integers(0, 256, (9, 12, 4), np.uint8)
RGB = BANDS[..., :3]
GREY = BANDS[..., :1].repeat(3, 2)
DEEP = BANDS.astype(np.uint16) + 51400
BAND = Preparation(range=(51400, 51655))
UNSPECIFIED, PREMULTIPLIED, ALPHA = ({338: kind} for kind in range(3))
DICOM = bytes(128) + b"DICM" + bytes(64)

DEEP_COLOURS = {
    "png": deep_png(DEEP[..., :3]),
    "ppm": b"P6 12 9 65535 " + DEEP[..., :3].astype(">u2").tobytes(),
    "tiff": raw_tiff(DEEP[..., :3]),
    "big-endian tiff": raw_tiff(DEEP[..., :3], ">"),
    "compressed tiff": raw_tiff(DEEP[..., :3], ">", deflate=True),
    "fourth band": raw_tiff(DEEP, more=UNSPECIFIED),
    "fourth band as alpha": raw_tiff(DEEP, more=ALPHA),
    "pages": paged_tiff(DEEP.transpose(2, 0, 1)[:3]),
}


@pytest.mark.parametrize("kind", DEEP_COLOURS)
def test_deep_colours_keep_their_low_bytes(kind):
    assert np.array_equal(open_rgb(DEEP_COLOURS[kind], BAND), RGB)


@pytest.mark.parametrize("kind", ["png", "pages"])
def test_an_opened_image_is_read_as_its_file_each_time(kind):
    with Image.open(io.BytesIO(DEEP_COLOURS[kind])) as image:
        open_rgb(image, BAND)
        assert np.array_equal(open_rgb(image, BAND), RGB)


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", [np.int16, np.int32, np.float32])
def test_signed_and_floating_greys_follow_the_range(kind, order, deflate):
    content = raw_tiff(BANDS[..., :1].astype(kind) - 100, order, deflate=deflate)
    assert np.array_equal(open_rgb(content, Preparation(range=(-100, 155))), GREY)


def test_twelve_bits_of_alpha_are_opaque_at_4095():
    content = deep_png(np.dstack([DEEP[..., 0], np.full((9, 12), 4095)]))
    assert np.array_equal(open_rgb(content, BAND), GREY)


@pytest.mark.parametrize("more", [ALPHA, UNSPECIFIED, {}])
def test_a_tiffs_near_infrared_band_leaves_its_colours_alone(more):
    assert np.array_equal(open_rgb(raw_tiff(BANDS, more=more)), RGB)


@pytest.mark.parametrize("band", [BANDS[..., 3], 10 + BANDS[..., 3] // 250], ids=["land", "water"])
def test_a_pngs_near_infrared_band_leaves_its_colours_alone(band):
    assert np.array_equal(open_rgb(saved(Image.fromarray(np.dstack([RGB, band])), "PNG")), RGB)


def test_a_picture_in_premultiplied_alpha_is_refused():
    with pytest.raises(BadImage, match=r"near infrared.*Save the three"):
        open_rgb(raw_tiff(BANDS, more=PREMULTIPLIED))


@pytest.mark.parametrize(
    ("kind", "row"), [("TIFF", [0] * 6 + [100] + [255] * 5), ("PNG", np.linspace(0, 255, 12).round())]
)
def test_a_cut_out_and_a_fade_are_still_laid_over_white(kind, row):
    alpha = np.tile(np.array(row, np.uint8), (9, 1))
    share = alpha[..., None] / 255
    seen = open_rgb(saved(Image.fromarray(np.dstack([RGB, alpha])), kind))
    np.testing.assert_allclose(seen, RGB * share + 255 * (1 - share), atol=1)


def test_a_picture_in_a_buffers_fourth_channel_is_left_out():
    assert np.array_equal(open_rgb(Image.fromarray(BANDS)), RGB)


def test_two_pages_are_red_and_green():
    assert np.array_equal(open_rgb(paged_tiff(BANDS.transpose(2, 0, 1)[:2])), RGB * [1, 1, 0])


def test_a_thumbnail_is_no_channel():
    assert np.array_equal(open_rgb(paged_tiff([BANDS[..., 0], BANDS[::2, ::2, 1]])), GREY)


def test_four_pages_are_refused():
    with pytest.raises(BadImage, match="over three pages"):
        open_rgb(paged_tiff(BANDS.transpose(2, 0, 1)))


@pytest.mark.parametrize("bands", [2, 4])
def test_bands_that_are_not_colours_are_refused(bands):
    with pytest.raises(BadImage, match=r"bands.*Save"):
        open_rgb(raw_tiff(BANDS[..., :bands], more={262: 1} | UNSPECIFIED))


def test_an_earlier_run_still_takes_the_first_page():
    assert np.array_equal(open_rgb(paged_tiff(BANDS.transpose(2, 0, 1)), Preparation(legacy=True)), GREY)


@pytest.mark.parametrize("name", ["a/scan.dcm", "a/IM0001", "a/misnamed.png"])
def test_dicom_gets_advice(cli, tmp_path, name):
    outcome = cli("convert", "folder", save_files(tmp_path / "scans", {name: DICOM}), tmp_path / "out.beton")
    assert outcome.status == 2
    assert "DICOM file, which fastood does not read. Export" in outcome.err


def test_an_export_stands_in_for_its_dicom_file(cli, tmp_path):
    folder = save_files(tmp_path / "scans", {"1.dcm": DICOM, "1.png": saved(Image.fromarray(RGB), "PNG")})
    assert "1 images" in cli("convert", "folder", folder, tmp_path / "out.beton").err
