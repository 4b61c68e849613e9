import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from fastood.images.near_copies import leaders_of, sketch, sketch_pairs
from tests.support import random_images


def scenes(count, seed=0):
    """Smooth, as photographs are."""
    return [
        Image.fromarray(each).resize((48, 48), Image.BICUBIC) for each in random_images(count, seed, 6, 6)
    ]


def saved_again(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


def leaders(images):
    pairs = sketch_pairs(b"".join(map(sketch, images)), [np.arange(len(images))])
    return leaders_of(len(images), pairs).tolist()


@pytest.mark.parametrize(
    "change",
    [
        ImageOps.mirror,
        saved_again,
        lambda image: image.rotate(90),
        lambda image: image.resize((100, 70)),
        lambda image: ImageEnhance.Brightness(image).enhance(0.85),
        lambda image: ImageEnhance.Brightness(ImageOps.flip(image)).enhance(1.15),
    ],
)
def test_a_changed_copy_joins_its_original_and_no_other_image(change):
    originals = scenes(30)
    assert leaders([*originals, *map(change, originals[:10])]) == [*range(30), *range(10)]


def test_many_versions_of_few_photographs_are_found():
    versions = [
        ImageEnhance.Brightness(each).enhance(0.85 + at / 40) for at in range(12) for each in scenes(5)
    ]
    assert leaders(versions) == 12 * list(range(5))


def test_parts_on_a_jig_are_not_copies_of_each_other():
    (jig,) = scenes(1)
    assert leaders([Image.blend(jig, each, 0.05) for each in scenes(40, 1)]) == list(range(40))


def test_blank_images_are_not_chained():
    assert leaders([Image.new("RGB", (9, 9), (at, at, at)) for at in range(12)]) == list(range(12))
