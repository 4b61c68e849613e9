"""The steps that a beton's and a network's records stand for, and their two interpreters."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision.transforms import CenterCrop, Compose, Resize

from fastood.beton.reader import Beton
from fastood.data.framing import Frames
from fastood.images.resizing import resized
from fastood.system.preparation import Preparation, Preprocessing
from tests.support import random_images, shaped_images, write_images

IMAGES = shaped_images(12, 3, 9, 60)


def recorded(preparation, stored, crop, resize=None):
    return Preprocessing(preparation, stored, crop, (0,) * 3, (1,) * 3, resize)


def at_most(side):
    return lambda image: Resize(side)(image) if min(image.size) > side else image


def trimmed(image):
    return Image.fromarray(np.asarray(image)[:-3])


CASES = [
    (
        recorded(Preparation(12, trim_bottom=3), (12, 12), (10, 10)),
        [{"trim_bottom": 3}, {"stretch": [12, 12]}, {"centre": [10, 10]}],
        [trimmed, Resize((12, 12)), CenterCrop(10)],
    ),
    (
        recorded(Preparation(fit="crop"), (8, 14), (8, 14)),
        [{"fill": [14, 8]}, {"centre": [14, 8]}],
        [lambda image: ImageOps.fit(image, (14, 8), Image.BILINEAR)],
    ),
    (
        recorded(Preparation(20, "keep"), None, (15, 15)),
        [{"shorter_side_at_most": 20}, {"centre": [15, 15]}],
        [at_most(20), CenterCrop(15)],
    ),
    (
        recorded(Preparation(20, "keep"), None, (11, 11), 13),
        [{"shorter_side_at_most": 20}, {"shorter_side": 13}, {"centre": [11, 11]}],
        [at_most(20), Resize(13), CenterCrop(11)],
    ),
    (
        recorded(Preparation(11, "crop", shorter_side=13), (11, 11), (11, 11), 13),
        [{"shorter_side": 13}, {"centre": [11, 11]}],
        [Resize(13), CenterCrop(11)],
    ),
]


@pytest.mark.parametrize(("preprocessing", "saved", "theirs"), CASES)
def test_a_record_s_steps_are_torchvision_s(preprocessing, saved, theirs):
    assert [step.as_saved() for step in preprocessing.steps] == saved
    for image in map(Image.fromarray, IMAGES):
        assert np.array_equal(resized(image, preprocessing.steps), Compose(theirs)(image))


@pytest.mark.parametrize("preprocessing", [case[0] for case in CASES])
def test_a_plan_scales_to_the_size_that_pillow_does(tmp_path, preprocessing):
    file = Beton(write_images(tmp_path / "any.beton", IMAGES, fit="keep"))
    sizes = [resized(Image.fromarray(each), preprocessing.scaling).size[::-1] for each in IMAGES]
    assert np.array_equal(Frames(preprocessing, [file]).of(file)[:, 2:], sizes)


def test_stored_features_keep_their_names(tmp_path):
    file = Beton(write_images(tmp_path / "any.beton", IMAGES, fit="keep"))
    assert Frames(CASES[3][0], []).key(file) == (
        "Framing(preparation=Preparation(size=20, fit='keep', trim_bottom=0, resample='bilinear', "
        "shorter_side=None, plain=False), stored=None, resize=13)"
    )
    assert Frames(recorded(Preparation(fit="keep"), None, (9, 9)), []).key(file) == ""


@pytest.mark.parametrize("crop", [10, 16, 19])
@pytest.mark.parametrize("shape", [(3, 1001), (700, 1), (19_000, 2)])
def test_a_thin_image_gets_torchvision_s_centre(shape, crop):
    image = Image.fromarray(random_images(1, 0, *shape)[0])
    ours = resized(image, Preparation(crop, "crop", shorter_side=16).steps)
    np.testing.assert_allclose(ours, CenterCrop(crop)(Resize(16)(image)), atol=1)


def test_a_thin_image_is_never_enlarged_whole(monkeypatch):
    sizes = []
    resize = Image.Image.resize

    def recording(image, size, *others):
        sizes.append(size)
        return resize(image, size, *others)

    monkeypatch.setattr(Image.Image, "resize", recording)
    resized(Image.new("RGB", (1, 190_000)), Preparation(28, "crop", shorter_side=28).steps)
    assert sizes == [(28, 28)]
