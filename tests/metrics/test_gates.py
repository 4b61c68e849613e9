import numpy as np
import pytest

from fastood.metrics.calibration import Calibration
from fastood.metrics.thresholds import Thresholds


def test_the_domain_gate_comes_first_and_lies_midway_between_the_medians():
    known, domain = np.arange(99.0), 100 + np.arange(99.0) / 49
    thresholds = Thresholds.fit(known, domain, np.array([0.0, 1.0, 50.0]), accept=0.9, reject=0.95)
    assert (thresholds.domain, thresholds.upper, thresholds.findings) == (51, 8.9, ())
    verdicts = thresholds.verdicts(np.array([50, 8, 50, 8]), np.array([51, 51, 50, 50]))
    assert verdicts == ["known", "semantic_ood", "true_ood", "true_ood"]


@pytest.mark.parametrize("gap", [0, 3, 30])
def test_both_gates_together_accept_the_share_and_the_interval_covers_it(gap):
    random, shares, covered = np.random.default_rng(0), [], []
    fresh = random.normal(size=(20_000, 2))
    for _ in range(200):
        calibration = Calibration(random.normal(size=(59, 2)), random.normal(-gap, size=(30, 2)))
        thresholds = calibration.thresholds(0.9, 0.95)
        shares.append(np.mean(thresholds.verdict_numbers(*fresh.T) == 0))
        interval = calibration.acceptance(thresholds)
        covered.append(interval["low"] <= shares[-1] <= interval["high"])
    assert np.mean(shares) == pytest.approx(0.9, abs=0.02) and np.mean(covered) > 0.9
    assert [each.kind for each in thresholds.findings] == (["weak_domain_gate"] if gap == 0 else [])


@pytest.mark.parametrize("known", [[1.0], [1.0, 1.0, 1.0], [1.0, 2.0]])
def test_very_few_or_equal_scores_are_all_accepted(known):
    known = np.array(known)
    assert set(Thresholds.fit(known, known, np.zeros(1), 0.95, 0.95).verdicts(known, known)) == {"known"}


@pytest.mark.parametrize(("objects", "copies"), [(21, 1), (40, 3), (300, 1)])
@pytest.mark.parametrize("correlation", [0.0, 0.7, 1.0])
def test_the_truth_is_as_seldom_beyond_each_end_as_is_claimed(objects, copies, correlation):
    random, below, above = np.random.default_rng(0), [], []
    mixing = np.array([[1, correlation], [0, np.sqrt(1 - correlation**2)]])
    fresh, groups = random.normal(size=(20_000, 2)) @ mixing, np.arange(objects).repeat(copies)
    for _ in range(400):
        known = (random.normal(size=(objects, 2)) @ mixing)[groups]
        calibration = Calibration(known, np.empty((0, 2)), groups)
        thresholds = calibration.thresholds(0.95, 0.95)
        truth, interval = (
            np.mean(thresholds.verdict_numbers(*fresh.T) == 0),
            calibration.acceptance(thresholds),
        )
        below.append(truth < interval["low"]), above.append(truth > interval["high"])
    assert np.mean(below) < 0.04 and np.mean(above) < 0.04 and np.mean(below) + np.mean(above) > 0
