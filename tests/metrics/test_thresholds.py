from collections import Counter

import numpy as np
import pytest

from fastood.metrics.calibration import group_weights
from fastood.metrics.thresholds import Thresholds, threshold_for
from fastood.reporting.findings import advice

NONE = np.empty(0)


def test_one_score_in_both_gates_gives_the_paper_s_two_thresholds():
    known, outliers = np.arange(100.0, 199), np.arange(20.0)
    thresholds = Thresholds.fit(known, known, outliers, accept=0.93, reject=0.9)
    assert thresholds.verdicts(known, known).count("known") == 93
    assert thresholds.verdicts(outliers, outliers).count("true_ood") == 18
    edges = np.array([106, 105, 17.1, 17])
    assert thresholds.verdicts(edges, edges) == ["known", "semantic_ood", "semantic_ood", "true_ood"]


def test_one_score_without_outliers_still_gives_three_verdicts():
    random = np.random.default_rng(0)
    known, fresh = random.normal(size=(2, 5000))
    verdicts = Counter(Thresholds.fit(known, known, NONE, 0.95, 0.95).verdicts(fresh, fresh))
    shares = [verdicts[each] / 5000 for each in ("known", "semantic_ood", "true_ood")]
    assert shares == pytest.approx([0.95, 0.04, 0.01], abs=0.01)


def test_outliers_that_one_score_cannot_stop_cost_no_known_image():
    known = np.arange(99.0)
    thresholds = Thresholds.fit(known, known, np.array([-3.0, -2, -1, 50]), 0.9, 0.95)
    assert thresholds.verdicts(known, known).count("known") == 90
    assert "detector.domain_score=domain_knn" in advice(thresholds, "run")


def test_no_known_images_give_no_verdicts_and_advice():
    thresholds = Thresholds.fit(NONE, NONE, np.ones(5), 0.95, 0.95)
    assert thresholds.verdicts(np.zeros(2), np.zeros(2)) == [None, None]
    assert "--known FOLDER" in advice(thresholds, "run")


@pytest.mark.parametrize("count", [25, 50, 85])
def test_fresh_scores_fall_below_the_threshold_as_often_as_was_asked(count):
    """For uniform scores, the threshold itself is that share."""
    draws = np.random.default_rng(0).random((3000, count))
    assert np.mean([threshold_for(each, 0.05) for each in draws]) == pytest.approx(0.05, abs=0.003)


def test_a_group_weighs_as_much_as_one_image():
    scores = np.r_[np.linspace(-2, -1, 40), np.linspace(0, 1, 99)]
    groups = np.r_[np.zeros(40, int), np.arange(1, 100)]
    assert threshold_for(scores, 0.05, group_weights(groups)) == pytest.approx(0.04, abs=0.01)
