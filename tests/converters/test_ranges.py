"""The range that a set of deep images gets, and that the files of one run must share."""

import re

import numpy as np
import pytest
from PIL import Image

from fastood.beton.pictures import stored_image
from fastood.beton.reader import Beton
from fastood.converters.encoding import Sample
from fastood.converters.writer import ImageSet, write_beton
from fastood.data.files import DataFiles
from fastood.data.settings import DataSettings
from fastood.system.errors import InputError
from fastood.system.preparation import Preparation
from tests.image_files import deep_png, raw_tiff
from tests.support import ROOT, random_images

NOISE = np.random.default_rng(0).random((4, 16, 16, 1))


def band(low, high):
    return (low + NOISE * (high - low)).round().astype(np.uint16)


def convert(path, sources, value_range=None):
    """The samples can be read only once, as from a shard."""
    samples = (Sample(f"{at}.png", source, 0) for at, source in enumerate(sources))
    write_beton(ImageSet(samples, len(sources), [("part",)]), path, Preparation(range=value_range))
    return Beton(path)


def stored(beton):
    return np.array([stored_image(beton, at) for at in range(len(beton))])


def scaled(values, low, high):
    return np.floor((values.astype(float) - low) * 255 / (high - low) + 0.5).clip(0, 255).repeat(3, -1)


def pngs(images):
    return [deep_png(each) for each in images]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (band(51400, 51800), (51328, 51839)),
        (band(200, 4000), (0, 4095)),
        (band(0, 255), (0, 255)),
        (band(9000, 60000), (0, 65535)),
        (band(100, 120) * 257, (0, 65535)),
        (band(0, 3000).astype(np.int16) - 1000, (-2048, 2047)),
        (NOISE.astype(np.float32), (0, 1)),
        (NOISE.astype(np.float32) * 2 - 1, (-1, 1)),
        (NOISE.astype(np.float32) * 15 + 293, (292, 308)),
    ],
)
def test_a_set_is_scaled_from_a_round_range_about_its_values(tmp_path, values, expected):
    beton = convert(tmp_path / "out.beton", [raw_tiff(each) for each in values])
    assert beton.catalog.preparation.range == expected
    np.testing.assert_allclose(stored(beton), scaled(values, *expected), atol=0.5)


def test_brightness_still_tells_images_apart(tmp_path):
    values = np.concatenate([band(1100, 1300), band(1700, 1900)])
    assert np.array_equal(stored(convert(tmp_path / "out.beton", pngs(values))), scaled(values, 1024, 2047))


def test_dead_pixels_and_empty_borders_do_not_widen_the_range(tmp_path):
    values = band(51400, 51800)
    values[0, :5] = 0
    values[1, 3, 3] = 65535
    assert np.array_equal(stored(convert(tmp_path / "out.beton", pngs(values))), scaled(values, 51328, 51839))


def test_missing_floats_are_black(tmp_path):
    values = NOISE.astype(np.float32) * 15 + 293
    values[:, 0] = np.nan
    pixels = stored(convert(tmp_path / "out.beton", [raw_tiff(each) for each in values]))
    assert np.array_equal(pixels, np.nan_to_num(scaled(values, 292, 308)))


def test_ordinary_images_keep_their_pixels_and_places_among_deep_ones(tmp_path):
    ordinary = random_images(2, 0, 16, 16)
    deep = band(0, 4095)
    beton = convert(tmp_path / "out.beton", [ordinary[0], deep_png(deep[0]), ordinary[1], deep_png(deep[1])])
    expected = [ordinary[0], scaled(deep[0], 0, 4095), ordinary[1], scaled(deep[1], 0, 4095)]
    assert np.array_equal(stored(beton), expected)


def test_files_of_several_depths_are_each_scaled_from_their_own(tmp_path):
    beton = convert(
        tmp_path / "out.beton", [deep_png(band(0, 65535)[0]), raw_tiff(NOISE[0].astype(np.float32))]
    )
    np.testing.assert_allclose(stored(beton), scaled(NOISE[[0, 0]], 0, 1), atol=1)


def test_a_stray_image_that_would_flatten_the_rest_is_refused_with_their_range(tmp_path):
    sources = pngs([*band(51400, 51800), band(0, 300)[0]])
    with pytest.raises(InputError, match="--range 51328 51839 holds most"):
        convert(tmp_path / "out.beton", sources)


def test_a_typed_range_gives_the_file_that_choosing_it_does(tmp_path):
    sources = pngs(band(0, 4095))
    typed = convert(tmp_path / "typed.beton", sources, (0, 4095))
    assert typed.fingerprint == convert(tmp_path / "chosen.beton", sources).fingerprint


@pytest.mark.parametrize("given", [(5, 5), (9, 1), (0, float("nan")), (1,), 7])
def test_a_range_is_two_rising_numbers(given):
    with pytest.raises(InputError, match="--range takes two numbers"):
        Preparation(range=given)


def open_files(tmp_path, key, train, other):
    """Each set is given by its lowest and highest value, or is None for 8 bits."""
    for name, ends in (("train", train), ("other", other)):
        convert(tmp_path / f"{name}.beton", pngs(band(*ends)) if ends else list(random_images(4, 0, 16, 16)))
    keys = {"test": "other.beton"} if key == "test" else {"test": "train.beton", "ood": {"a": "other.beton"}}
    return DataFiles(DataSettings(root=tmp_path, train="train.beton", **keys), None)


@pytest.mark.parametrize(
    ("key", "train", "other", "remedy"),
    [
        ("test", (0, 4000), (0, 2000), "it again with --range 0 4095."),
        ("ood", (0, 4000), (0, 60000), "it again with --range 0 4095."),
        ("test", (0, 4000), None, "it again with --range 0 4095."),
        ("test", None, (0, 4000), "both with --range 0 4095."),
    ],
)
def test_files_with_different_ranges_are_refused(tmp_path, key, train, other, remedy):
    with pytest.raises(InputError, match=re.escape(remedy)):
        open_files(tmp_path, key, train, other)


@pytest.mark.parametrize(
    ("key", "train", "other"),
    [("test", (0, 4000), (300, 3500)), ("ood", (0, 4000), None), ("test", None, (0, 60000))],
)
def test_files_that_show_a_value_alike_go_together(tmp_path, key, train, other):
    assert len(open_files(tmp_path, key, train, other).distinct) == 2


def test_a_beton_of_version_5_opens():
    """Never regenerate it. Its two images hold 51,400 and 51,500 plus each pixel's position."""
    beton = Beton(ROOT / "tests/fixtures/v5/thermal.beton")
    values = np.array([51400, 51500]).reshape(2, 1, 1, 1) + np.arange(256).reshape(16, 16, 1)
    assert (beton.version, beton.catalog.preparation.range) == (5, (51328, 51839))
    assert np.array_equal(stored(beton), scaled(values, 51328, 51839))


def test_the_command_takes_a_range(converted, tmp_path):
    (tmp_path / "deep").mkdir()
    for at, values in enumerate(images := band(1000, 1400)):
        Image.fromarray(values[..., 0]).save(tmp_path / f"deep/{at}.png")
    beton = converted("folder", tmp_path / "deep", "--range", 1100, 1313)
    assert np.array_equal(stored(beton), scaled(images, 1100, 1313))
