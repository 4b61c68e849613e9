import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from fastood.images.near_duplicates import as_thumbnails, group_ids_of, near_pairs, pairs_within, thumbnail
from tests.support import random_images


def scenes(count, seed=0):
    """Smooth, as photographs are."""
    return [
        Image.fromarray(each).resize((48, 48), Image.BICUBIC) for each in random_images(count, seed, 6, 6)
    ]


def saved_again(image):
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


def group_ids(images):
    pairs = pairs_within(as_thumbnails(b"".join(map(thumbnail, images))), [np.arange(len(images))])
    return group_ids_of(len(images), pairs).tolist()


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
    assert group_ids([*originals, *map(change, originals[:10])]) == [*range(30), *range(10)]


def test_many_versions_of_few_photographs_are_found():
    versions = [
        ImageEnhance.Brightness(each).enhance(0.85 + at / 40) for at in range(12) for each in scenes(5)
    ]
    assert group_ids(versions) == 12 * list(range(5))


def test_a_copy_with_burnt_out_highlights_is_found():
    pale = [each.point(lambda value: 120 + value // 2) for each in scenes(30)]
    brighter = [ImageEnhance.Brightness(each).enhance(1.2) for each in pale[:10]]
    assert group_ids([*pale, *brighter]) == [*range(30), *range(10)]


def test_copies_are_found_anywhere_in_a_set_too_large_to_compare_whole():
    originals = scenes(1500)
    copies = [ImageEnhance.Brightness(ImageOps.mirror(each)).enhance(0.7) for each in originals[::15]]
    pairs = near_pairs(*(as_thumbnails(b"".join(map(thumbnail, each))) for each in (copies, originals)))
    assert (pairs[:, 1] == 15 * pairs[:, 0]).all()
    assert len(pairs) >= 97


def test_parts_on_a_jig_are_not_copies_of_each_other():
    (jig,) = scenes(1)
    assert group_ids([Image.blend(jig, each, 0.05) for each in scenes(40, 1)]) == list(range(40))


def test_blank_images_are_not_chained():
    assert group_ids([Image.new("RGB", (9, 9), (at, at, at)) for at in range(12)]) == list(range(12))
