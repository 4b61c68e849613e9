"""The kernel head against scikit-learn's Gaussian process, refitted for each group that is left out."""

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import rbf_kernel

from fastood.scores import kernel_head
from fastood.scores.kernel_head import RIDGE, fit_kernel_head

CPU = torch.device("cpu")


def clusters(counts, seed=0, width=24):
    labels = np.repeat(np.arange(len(counts)), counts)
    middles = np.random.default_rng(0).normal(0, 0.7, (len(counts), width))
    points = middles[labels] + np.random.default_rng(seed + 1).normal(size=(len(labels), width))
    return torch.tensor(points).float(), torch.tensor(labels)


def fitted(features, labels, groups=None):
    groups = np.arange(len(labels)) if groups is None else groups
    return fit_kernel_head(features, labels, int(labels.max()) + 1, groups, 0, CPU, 1.0)


def standardised(head, features):
    return ((features.double() - head.mean) / head.scale).numpy()


def exact(points, targets, fresh, _centres):
    process = GaussianProcessRegressor(RBF(1.0), alpha=RIDGE, optimizer=None).fit(points, targets)
    outputs, deviations = process.predict(fresh, return_std=True)
    return outputs, deviations[:, 0]


def projected(points, targets, fresh, centres):
    """Rasmussen and Williams, equations 8.26 and 8.27."""
    among, known, new = (rbf_kernel(each, centres, gamma=0.5) for each in (centres, points, fresh))
    inverse = np.linalg.inv(RIDGE * among + known.T @ known)
    variances = 1 - (new @ (np.linalg.inv(among) - RIDGE * inverse) * new).sum(1)
    return new @ inverse @ known.T @ targets, np.sqrt(variances)


@pytest.fixture(params=[exact, projected])
def oracle(request, monkeypatch):
    monkeypatch.setattr(kernel_head, "_gains", lambda outputs, labels, classes: torch.ones(classes))
    monkeypatch.setattr(kernel_head, "BLOCK", 16)
    if request.param is projected:  # With fewer centres than the largest group has images.
        monkeypatch.setattr(kernel_head, "EXACT", 10)
        monkeypatch.setattr(kernel_head, "CENTRES", 7)
    return request.param


def test_fresh_images_get_the_process_s_mean_and_deviation(oracle):
    (features, labels), (fresh, _) = clusters([15, 15, 15]), clusters([4, 4, 4], 1)
    head, _ = fitted(features, labels)
    points, targets = standardised(head, features), np.eye(3)[labels]
    expected = oracle(points, targets, standardised(head, fresh), head.centres.numpy())
    for ours, theirs in zip(head(fresh), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_each_image_gets_what_a_fit_without_its_group_gives(oracle):
    features, labels = clusters([15, 15, 15])
    groups = np.random.default_rng(0).permutation(np.r_[np.zeros(9, int), np.arange(18) // 3 + 1, 7:25])
    head, left_out = fitted(features, labels, groups)
    points, targets = standardised(head, features), np.eye(3)[labels]
    for own in groups == np.unique(groups)[:, None]:
        outputs, deviations = oracle(points[~own], targets[~own], points[own], head.centres.numpy())
        np.testing.assert_allclose(left_out.outputs[own], outputs, atol=1e-3)
        np.testing.assert_allclose(left_out.deviation[own], deviations, atol=1e-3)


def test_with_fewer_centres_than_images_the_others_score_as_fresh_ones_do(monkeypatch):
    monkeypatch.setattr(kernel_head, "EXACT", 100)
    monkeypatch.setattr(kernel_head, "CENTRES", 100)
    head, left_out = fitted(*clusters([200, 200]))
    assert head.precision.shape == (100, 100) and left_out.like_fresh.sum() == 300
    threshold = left_out.deviation[left_out.like_fresh].quantile(0.9)
    assert (head(clusters([1000, 1000], 1)[0])[1] < threshold).double().mean() == pytest.approx(0.9, abs=0.05)


def test_a_rare_class_is_raised(monkeypatch):
    images, fresh = clusters([150, 150, 6]), clusters([0, 0, 300], 1)[0]
    with_gains = fitted(*images)[0].outputs(fresh)[:, 2].mean()
    monkeypatch.setattr(kernel_head, "MOST_GAIN", 1.0)
    assert with_gains > 1.2 * fitted(*images)[0].outputs(fresh)[:, 2].mean()


def test_a_group_s_copies_hardly_change_what_is_left_out():
    features, labels = clusters([30, 30])
    _, alone = fitted(features, labels)
    copies = features + 0.02 * torch.randn_like(features)
    _, doubled = fitted(torch.cat([features, copies]), labels.repeat(2), np.tile(np.arange(60), 2))
    np.testing.assert_allclose(doubled.deviation[:60], alone.deviation, atol=0.02)


@pytest.mark.parametrize("features", [torch.ones(6, 4), torch.eye(2), torch.ones(1, 4)])
def test_images_that_are_all_alike_or_very_few_give_finite_scores(features):
    head, left_out = fitted(features, torch.zeros(len(features), dtype=torch.int64))
    assert all(np.isfinite(each).all() for each in left_out.scores().values())
    assert all(each.isfinite().all() for each in head(features + 1))
