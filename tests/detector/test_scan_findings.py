"""On made-up features, where the truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from fastood.detector.scanning import new_kinds as module
from fastood.detector.scanning.new_kinds import new_kinds
from fastood.detector.scanning.shift import UNFAMILIAR, shifts
from fastood.images.photo_crops import photo_crops
from fastood.runs.image_features import ImageFeatures

KNOWN = 3
CENTRES = 0.7 * np.random.default_rng(0).normal(size=(KNOWN + 2, 48))
CENTRES[4] = -CENTRES[3]


def image_features(counts, seed):
    """Kinds 3 and 4 are new. Their scores are lower, but few are low enough to be noticed alone."""
    random, kinds = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    features = (CENTRES[kinds] + random.normal(size=(len(kinds), 48))).astype(np.float32)
    scores = random.normal(size=(len(kinds), 1)) - 1.2 * (kinds >= KNOWN)[:, None]
    pixels = random.integers(256, size=(len(kinds), 8, 8, 3), dtype=np.uint8)
    return ImageFeatures.of(list(pixels), features, scores, features @ CENTRES[:KNOWN].T / 2), kinds


@pytest.fixture(autouse=True)
def few_permutations(monkeypatch):
    monkeypatch.setattr(module, "PERMUTATIONS", 199)


@pytest.mark.parametrize("counts", [(40, 40, 40), (110, 5, 5), (120, 0, 0)])
def test_folders_with_nothing_new_rarely_raise_an_alarm_whatever_their_mix(counts):
    pairs = [
        (image_features((50, 50, 50), seed)[0], image_features(counts, 100 + seed)[0]) for seed in range(20)
    ]
    assert sum(bool(new_kinds(*pair) or shifts(*pair)) for pair in pairs) <= 2


def test_two_new_kinds_get_a_group_each():
    fresh, kinds = image_features((50, 50, 50, 25, 25), 2)
    groups = [kinds[each.rows] for each in new_kinds(image_features((80, 80, 80), 1)[0], fresh)]
    assert sorted(np.bincount(each).argmax() for each in groups) == [3, 4]
    assert all(np.bincount(each).max() >= max(18, 0.85 * len(each)) for each in groups)


def test_a_group_gathers_its_kind_from_every_portion(monkeypatch):
    monkeypatch.setattr(module, "PORTION", 160)
    fresh, kinds = image_features((130, 130, 130, 90), 2)
    (group,) = new_kinds(image_features((80, 80, 80), 1)[0], fresh)
    assert len(set(group.rows)) == len(group.rows) < 105 and np.sum(kinds[group.rows] == 3) > 70


def test_a_burst_of_one_odd_image_is_no_kind():
    fresh, _ = image_features((40, 40, 40, 1), 2)
    fresh.scores[-1] = -20
    assert new_kinds(image_features((80, 80, 80), 1)[0], fresh[np.r_[:120, [120] * 20]]) == []


def test_a_kind_too_rare_for_the_test_is_found_if_it_is_far_enough():
    fresh, kinds = image_features((200, 200, 200, 10), 2)
    known = image_features((15, 15, 15), 1)[0]
    fresh.features[kinds == 3] += 3 * CENTRES[3]
    assert new_kinds(known, fresh) == []
    fresh.scores[kinds == 3] -= 10
    (group,) = new_kinds(known, fresh)
    assert group.p_value is None and kinds[group.rows].tolist() == [3] * 10


def blurred(pixels):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(2)))


@pytest.mark.parametrize(
    ("change", "share", "expected"),
    [
        (lambda pixels: pixels, 1, []),
        (lambda pixels: pixels // 5, 1, ["darker"]),
        (lambda pixels: pixels // 5, 0.25, []),
        (blurred, 1, ["blurrier"]),
    ],
)
def test_a_shift_is_named_when_most_images_have_it(change, share, expected):
    photos = [
        np.asarray(Image.fromarray(each).resize((32, 32))) for each in photo_crops(160, range(200, 400))
    ]
    known, fresh = image_features((100,), 1)[0], image_features((60,), 2)[0]

    def showing(images, pixels):
        return replace(
            images,
            statistics=ImageFeatures.of(pixels, images.features, images.scores, images.features).statistics,
        )

    today = [change(each) if at < share * 60 else each for at, each in enumerate(photos[100:])]
    assert shifts(showing(known, photos[:100]), showing(fresh, today)) == expected


def test_a_shift_that_has_no_look_shows_in_the_scores_but_not_in_a_handful():
    known, fresh = image_features((50, 50, 50), 1)[0], image_features((20, 20, 20), 2)[0]
    fresh.scores[:] -= 2
    assert shifts(known, fresh) == [UNFAMILIAR] and shifts(known, fresh[np.arange(4)]) == []


def test_no_group_is_smaller_than_six(monkeypatch):
    monkeypatch.setattr(module, "_best_group", lambda known, fresh, random: module.Group(np.arange(5), 0.001))
    assert new_kinds(image_features((20, 20, 20), 1)[0], image_features((20, 20, 20), 2)[0]) == []
