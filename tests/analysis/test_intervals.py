import numpy as np
import pytest
from scipy import stats
from scipy.special import logit, ndtr
from sklearn.metrics import roc_auc_score

from fastood.analysis.intervals import Interval, auroc, difference, interval, mean_of, proportion

TRIALS = 600
IMAGES = 120


def simulated_runs(random, images, seeds, gap, seed_spread):
    """Unit normal scores for the sets in `images`, of which the first, the known one, lies `gap` higher.

    An image's difficulty is shared between methods, more so between seeds, and each seed moves the gap.
    """
    method = np.sqrt(0.7) * images + np.sqrt(0.3) * random.normal(size=images.shape)
    runs = {}
    for seed in seeds:
        known, *novel = np.sqrt(0.7) * method + np.sqrt(0.3) * random.normal(size=images.shape)
        known = known + gap + seed_spread * random.normal()
        runs[seed] = mean_of([auroc({"id": known}, {f"set {at}": each}) for at, each in enumerate(novel)])
    return runs


@pytest.mark.parametrize(
    ("seeds", "other_seeds", "gap", "seed_spread", "sets", "most"),
    [
        pytest.param([0], [0], 1.2, 0, 1, 0.975, id="one seed"),
        pytest.param([0], [0], 2.8, 0, 1, 0.975, id="one seed, near 1"),
        pytest.param([0], [0], 1.2, 0, 3, 0.975, id="one seed, mean over sets"),
        pytest.param([0, 1, 2], [0, 1, 2], 1.2, 0, 1, 0.99, id="images dominate"),
        pytest.param([0, 1, 2], [0, 1, 2], 1.2, 0.2, 1, 0.99, id="both matter"),
        pytest.param([0, 1, 2], [0, 1, 2], 1.2, 0.6, 1, 0.975, id="seeds dominate"),
        pytest.param(range(5), range(5), 1.2, 0.2, 1, 0.985, id="five seeds"),
        pytest.param([0, 1, 2], [3, 4, 5, 6], 1.2, 0.3, 1, 0.995, id="other seeds"),
    ],
)
@pytest.mark.slow
def test_intervals_cover_the_truth_about_95_times_in_100(seeds, other_seeds, gap, seed_spread, sets, most):
    random, hits = np.random.default_rng(0), []
    truth, other_truth = ndtr(np.array([gap, gap + 0.2]) / np.sqrt(2 + seed_spread**2))
    for _ in range(TRIALS):
        images = random.normal(size=(1 + sets, IMAGES))
        base = simulated_runs(random, images, seeds, gap, seed_spread)
        other = simulated_runs(random, images, other_seeds, gap + 0.2, seed_spread)
        own, change = interval(list(base.values())), difference(other, base)
        hits.append([own.low <= truth <= own.high, change.low <= other_truth - truth <= change.high])
    coverage = np.mean(hits, 0)
    print("coverage of the AUROC and of the difference:", coverage.round(3))
    assert (coverage >= 0.925).all() and (coverage <= most).all()


def test_auroc_and_its_variance_are_delongs_with_ties():
    random = np.random.default_rng(1)
    known, novel = random.integers(2, 9, 40).astype(float), random.integers(0, 7, 25).astype(float)
    wins = (known[:, None] > novel) + 0.5 * (known[:, None] == novel)
    error = np.sqrt(wins.mean(1).var(ddof=1) / 40 + wins.mean(0).var(ddof=1) / 25)
    found = interval([auroc({"id": known}, {"x": novel})])
    area = roc_auc_score(np.arange(65) < 40, np.concatenate([known, novel]))
    assert found.centre == pytest.approx(area)
    assert logit(found.high) - logit(area) == pytest.approx(1.959964 * error / (area * (1 - area)))
    assert found.covers == "test images only"


def test_images_left_out_of_a_pool_do_not_count():
    known = {"id": np.array([1.0, 3, 5])}
    whole = auroc(known, {"x": np.array([2.0, 4]), "y": np.array([0.0, 6])})
    thinned = auroc(known, {"x": np.array([2.0, np.nan, 4]), "y": np.array([0.0, 6, np.nan])})
    assert thinned.value == 0.5
    assert interval([thinned]) == interval([whole])


def test_a_perfect_result_keeps_some_doubt():
    found = interval([proportion("id", np.ones(20, bool))])
    assert (found.low, found.high) == pytest.approx(stats.binomtest(20, 20).proportion_ci())
    found = interval([auroc({"id": np.zeros(50)}, {"x": np.ones(10)})])
    assert (found.low, found.high) == pytest.approx((0, 1 - 0.025**0.1))


def test_where_images_add_nothing_a_difference_is_the_paired_t_interval():
    def runs(values):
        return {seed: proportion("id", np.full(9, value)) for seed, value in enumerate(values)}

    ours, theirs = [0.81, 0.72, 0.90], [0.80, 0.70, 0.885]
    found = difference(runs(ours), runs(theirs))
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())
    assert found.verdict == "higher"


def test_verdicts():
    assert Interval(0.01, -0.01, 0.03, True).verdict == "within noise"
    assert Interval(0, 0, 0, False).verdict == "within noise"
    assert Interval(-0.02, -0.03, -0.01, True).verdict == "lower"
    assert Interval(0.02, 0.01, 0.03, False).verdict == "higher, seed noise unknown"
