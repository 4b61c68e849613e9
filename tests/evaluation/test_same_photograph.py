"""Made-up photographs, whose features are those of the things that they show."""

import numpy as np
import pytest
from PIL import Image

from fastood.evaluation.same_photograph import FINE_SIDE, pairs_of_one_class
from fastood.images.near_duplicates import group_ids_of
from fastood.runs.image_features import unit_rows


def pattern(random, cells, side=FINE_SIDE):
    coarse = random.normal(size=(cells, cells)).astype(np.float32)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def groups_of(images, things, random, noise=0.3):
    features = random.normal(size=(things.max() + 1, 64))[things] + noise * random.normal(
        size=(len(things), 64)
    )
    greys = (128 + 25 * np.stack(images)).clip(0, 255).astype(np.uint8)
    return group_ids_of(len(things), pairs_of_one_class(greys, unit_rows(features)))


@pytest.mark.parametrize("seed", range(3))
def test_parts_on_a_jig_are_no_copies_though_they_come_in_a_few_models(seed):
    random, models = np.random.default_rng(seed), np.arange(60) // 6
    shapes = [pattern(random, 8) for _ in range(10)]
    images = [shapes[model] + 0.1 * pattern(random, 64) for model in models]
    assert groups_of(images, models, random).tolist() == list(range(60))


def test_a_relit_and_turned_copy_among_such_parts_is_found():
    random, models = np.random.default_rng(0), np.r_[np.arange(60) // 6, 0]
    shapes = [pattern(random, 8) for _ in range(10)]
    images = [shapes[model] + 0.1 * pattern(random, 64) for model in models[:60]]
    images.append(np.rot90(0.9 * images[2] - 0.3))
    assert groups_of(images, models, random).tolist() == [*range(60), 2]


def test_crops_are_found_by_their_grain_where_the_features_are_not_sure():
    random, things = np.random.default_rng(0), np.arange(60) // 3
    photographs = [pattern(random, 10, 76) + 0.5 * pattern(random, 50, 76) for _ in range(20)]
    corners = random.integers(13, size=(60, 2))
    images = [
        photographs[thing][y : y + 64, x : x + 64] for thing, (y, x) in zip(things, corners, strict=True)
    ]
    assert np.mean(groups_of(images, things, random, noise=1.1) == 3 * things) > 0.9


def test_crops_of_other_scales_are_found_by_their_features():
    random, things = np.random.default_rng(0), np.arange(60) // 3
    images = [pattern(random, 20) for _ in things]
    assert groups_of(images, things, random).tolist() == (3 * things).tolist()


def test_a_fixed_background_s_grain_makes_no_copies():
    random = np.random.default_rng(0)
    background = pattern(random, 64)
    images = [background + 0.1 * pattern(random, 64) for _ in range(60)]
    assert groups_of(images, np.arange(60) // 6, random).tolist() == list(range(60))
