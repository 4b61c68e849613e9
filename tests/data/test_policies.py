"""The choices of operations, beside what torchvision's transforms choose."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chi2_contingency, ks_2samp
from torchvision.transforms import v2

from fastood.data import policies
from fastood.kernels import operations as op
from fastood.kernels.choosing import JITTERS, Choices, choose_operations

SHAPE = 24, 40
DRAWS = 3000
UNLIKELY = 1e-4
KINDS = {
    "Identity": op.IDENTITY,
    "ShearX": op.SHEAR_X,
    "ShearY": op.SHEAR_Y,
    "TranslateX": op.TRANSLATE_X,
    "TranslateY": op.TRANSLATE_Y,
    "Rotate": op.ROTATE,
    "Brightness": op.BRIGHTNESS,
    "Color": op.SATURATION,
    "Contrast": op.CONTRAST,
    "Sharpness": op.SHARPNESS,
    "Posterize": op.POSTERIZE,
    "Solarize": op.SOLARIZE,
    "AutoContrast": op.AUTOCONTRAST,
    "Equalize": op.EQUALIZE,
}
POLICIES = {
    "rand": (policies.rand_augment(SHAPE, 2, 9), v2.RandAugment()),
    "strong rand": (policies.rand_augment(SHAPE, 3, 30), v2.RandAugment(3, 30)),
    "trivial": (policies.trivial_augment_wide(), v2.TrivialAugmentWide()),
    "augmix": (policies.augmix(SHAPE, 3), v2.AugMix()),
}


def ours(count=DRAWS, rotate=0.0, policy=policies.NO_POLICY, jitter=(0, 0, 0, 0), greyscale=0.0, erase=0.0):
    choices = Choices(rotate, policy, np.array(jitter, float), greyscale, erase)
    return [choose_operations(seed, choices, *SHAPE) for seed in range(1, count + 1)]


def theirs(transform, count, monkeypatch):
    """Each call's operations, as a kind, an amount and whether it is bilinear."""
    calls = []

    def record(image, name, amount, interpolation, fill):
        calls[-1].append((KINDS[name], amount, float("bilinear" in str(interpolation).lower())))
        return image

    monkeypatch.setattr(transform, "_apply_image_or_video_transform", record)
    for _ in range(count):
        calls.append([])
        transform(torch.zeros(3, *SHAPE, dtype=torch.uint8))
    return calls


def chance_of_counts(one, other):
    one, other = Counter(one), Counter(other)
    return chi2_contingency([[counts[key] for key in one | other] for counts in (one, other)]).pvalue


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_chooses_as_torchvision_s_does(name, monkeypatch):
    policy, transform = POLICIES[name]
    expected = theirs(transform, DRAWS // policy.most, monkeypatch)
    chosen = [[tuple(row[:3]) for row in each if row[0] < op.BRANCH] for each in ours(20_000, policy=policy)]
    expected_steps = [step for call in expected for step in call]
    steps = [step for call in chosen for step in call]
    assert set(expected_steps) <= set(steps)
    assert chance_of_counts(steps, expected_steps) > UNLIKELY
    assert chance_of_counts(map(len, chosen), map(len, expected)) > UNLIKELY


def test_augmix_weighs_its_chains_by_two_flat_dirichlet_draws():
    weights = np.array([each[-1, 1:] for each in ours(policy=POLICIES["augmix"][0])])
    random = np.random.default_rng(0)
    halves = random.dirichlet([1, 1], DRAWS)
    expected = np.column_stack([halves[:, 0], halves[:, 1:] * random.dirichlet([1, 1, 1], DRAWS)])
    np.testing.assert_allclose(weights.sum(1), 1)
    assert ks_2samp(weights, expected).pvalue.min() > UNLIKELY


def test_erased_boxes_are_torchvision_s():
    boxes = np.concatenate(ours(erase=1.0))[:, 1:]
    drawn = [v2.RandomErasing().make_params([torch.empty(3, *SHAPE)]) for _ in range(DRAWS)]
    expected = [[each[key] for key in "ijhw"] for each in drawn if each["v"] is not None]
    assert ks_2samp(boxes, expected, method="asymp").pvalue.min() > UNLIKELY
    assert (boxes[:, :2] + boxes[:, 2:]).max(0).tolist() == list(SHAPE)


@pytest.mark.parametrize("key", ["erase", "greyscale"])
def test_a_chance_is_the_share_of_images_that_are_changed(key):
    assert np.mean([len(each) for each in ours(**{key: 0.25})]) == pytest.approx(0.25, abs=0.03)


def test_angles_are_torchvision_s():
    expected = [v2.RandomRotation(15).make_params([])["angle"] for _ in range(DRAWS)]
    assert ks_2samp(np.concatenate(ours(rotate=15.0))[:, 1], expected).pvalue > UNLIKELY


def test_jitter_has_torchvision_s_amounts_and_orders():
    strengths, names = (0.4, 1.5, 0.2, 0.1), ("brightness", "contrast", "saturation", "hue")
    chosen = np.stack(ours(jitter=strengths))
    drawn = [v2.ColorJitter(*strengths).make_params([]) for _ in range(DRAWS)]
    orders = [tuple(JITTERS[at] for at in each["fn_idx"]) for each in drawn]
    assert chance_of_counts(map(tuple, chosen[..., 0]), orders) > UNLIKELY
    for kind, name in zip(JITTERS, names, strict=True):
        expected = [each[f"{name}_factor"] - (name != "hue") for each in drawn]
        assert ks_2samp(chosen[chosen[..., 0] == kind][:, 1], expected).pvalue > UNLIKELY
