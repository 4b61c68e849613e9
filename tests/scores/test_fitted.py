"""The scores that have a fit of their own, against slow, obvious formulas."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, logsumexp, softmax
from torch.nn.functional import cross_entropy

from fastood.scores.keys import eval_settings
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer
from tests.scores.test_formulas import CLASSES, CPU, HARD_CASES, Case, unit


def scored(name, case, seed=0, **settings):
    head = torch.nn.Linear(*case.weight.T.shape)
    head.load_state_dict({"weight": torch.tensor(case.weight), "bias": torch.tensor(case.bias)})
    features, labels = torch.tensor(case.train).float(), torch.tensor(case.labels)
    chunks = [
        ({"features": features[at : at + 150]}, labels[at : at + 150]) for at in range(0, len(labels), 150)
    ]
    scorer = Scorer([name], head, eval_settings(settings), CPU)
    images = LabelledFeatures(len(labels), lambda: chunks)
    return scorer.fit(KnownImages(images, images, seed)).score({"features": torch.tensor(case.test).float()})[
        name
    ]


def logits(case, features):
    return features @ case.weight.T + case.bias


@pytest.fixture
def noisy():
    """A fifth of its labels are wrong, so that there is a best temperature."""
    case = Case()
    case.labels[::5] = (case.labels[::5] + 1) % CLASSES
    return case


def test_temp_scaling_takes_the_temperature_of_the_least_loss(noisy):
    z, temperatures = logits(noisy, noisy.train), np.linspace(1, 5, 2001)
    losses = [-log_softmax(z / each, 1)[np.arange(len(z)), noisy.labels].mean() for each in temperatures]
    best = temperatures[np.argmin(losses)]
    assert 1 < best < 5
    expected = softmax(logits(noisy, noisy.test) / best, 1).max(1)
    np.testing.assert_allclose(scored("temp_scaling", noisy), expected, 1e-3)


def test_temp_scaling_can_stop_short_as_openood_s_does(noisy):
    z, temperature = torch.tensor(logits(noisy, noisy.train)), torch.tensor([1.5], requires_grad=True)

    def loss():
        temperature.grad = None
        (value := cross_entropy(z / temperature, torch.tensor(noisy.labels))).backward()
        return value

    torch.optim.LBFGS([temperature], lr=0.01, max_iter=50).step(loss)
    expected = softmax(logits(noisy, noisy.test) / temperature.item(), 1).max(1)
    np.testing.assert_allclose(scored("temp_scaling", noisy, temp_scaling_fit="openood"), expected, 1e-4)


def test_react_val_clips_at_a_percentile_of_the_images_that_it_is_fitted_on():
    case = Case()
    clipped = np.minimum(case.test, np.percentile(case.train, 95))
    expected = logsumexp(logits(case, clipped), 1)
    np.testing.assert_allclose(scored("react_val", case, react_percentile=95), expected, 1e-5)


@pytest.mark.parametrize(
    ("settings", "guides"), [({"nnguide_share": 1}, 400), ({"nnguide_images": "first"}, 200)]
)
def test_nnguide_equals_its_formula(settings, guides):
    case = Case()
    bank = (unit(case.train) * logsumexp(logits(case, case.train), 1)[:, None])[:guides]
    guidance = np.sort(unit(case.test) @ bank.T)[:, -7:].mean(1)
    expected = logsumexp(logits(case, case.test), 1) * guidance
    np.testing.assert_allclose(scored("nnguide", case, nnguide_k=7, **settings), expected, 1e-5, 1e-6)


def test_nnguide_s_sample_follows_the_seed():
    first, again, other = (scored("nnguide", Case(), seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("change", HARD_CASES.values(), ids=HARD_CASES)
def test_they_stay_finite(change):
    case = Case()
    vars(case).update(change(case))
    for name in ("temp_scaling", "react_val", "nnguide", "energy_knn"):
        assert np.isfinite(scored(name, case)).all(), name


def test_energy_knn_is_the_sum_of_its_standardised_parts():
    case = Case()

    def parts(features):
        distances = np.linalg.norm(unit(features)[:, None] - unit(case.train), axis=2)
        return np.stack([logsumexp(logits(case, features), 1), -np.sort(distances)[:, 4]], 1)

    seen = parts(case.train)
    expected = ((parts(case.test) - seen.mean(0)) / seen.std(0)).sum(1)
    np.testing.assert_allclose(scored("energy_knn", case, knn_k=5), expected, 1e-4, 1e-4)
