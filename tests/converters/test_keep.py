"""`--fit keep`."""

import numpy as np
import pytest
from PIL import Image, ImageCms
from torchvision.transforms.v2 import functional as tv

from fastood.beton.reader import Beton
from tests.beton.test_decoding import images_of
from tests.support import random_images, shaped_images


def test_shorter_sides_shrink_as_in_torchvision_and_none_grows(cli, tmp_path):
    pictures = [Image.fromarray(each) for each in shaped_images(12, 0, 5, 70)]
    for at, picture in enumerate(pictures):
        picture.save(tmp_path / f"{at:02}.png")
    outcome = cli("convert", "folder", tmp_path, path := tmp_path / "out/set.beton")
    assert outcome.status == 2 and "--fit keep" in outcome.err
    for size in ([], ["--size", 20]):
        assert cli("convert", "folder", tmp_path, path, "--fit", "keep", *size).status == 0
        for stored, picture in zip(images_of(path), pictures, strict=True):
            assert np.array_equal(
                stored, tv.resize(picture, [20]) if size and min(picture.size) > 20 else picture
            )
    assert "wide, " in (shown := cli("inspect", path, "--verify").out) and "at most 20" in shown


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return {"exif": exif}


SRGB = {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}


@pytest.mark.parametrize(
    ("mode", "options", "size", "kept"),
    [
        ("RGB", {}, 24, True),
        ("RGB", {"progressive": True, **orientation(1)}, 99, True),
        ("RGB", SRGB, 99, True),
        ("L", {}, 99, True),
        ("RGB", {}, 23, False),
        ("RGB", orientation(3), 99, False),
        ("RGB", orientation(6), 99, False),
        ("CMYK", {}, 99, False),
        ("RGB", {"format": "PNG"}, 99, False),
    ],
)
def test_a_jpeg_that_needs_no_change_is_stored_as_it_is(cli, tmp_path, mode, options, size, kept):
    Image.fromarray(random_images(1, 0, 24, 40)[0]).convert(mode).save(file := tmp_path / "a.jpg", **options)
    words = "--fit", "keep", "--size", size, "--jpeg", 50
    path = tmp_path / "set.beton"
    assert cli("convert", "folder", tmp_path, path, *words).status == 0
    beton = Beton(path)
    assert (beton.content[beton.offsets[0] :][: beton.sizes[0]].tobytes() == file.read_bytes()) == kept
    assert min(images_of(path)[0].shape[:2]) == min(size, 24)
