import numpy as np
import pytest
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_auc_score
from sklearn.metrics import roc_curve as sklearn_roc_curve

from fastood.metrics.ood import angular_separability, detection_metrics, roc_curve
from tests.metrics.formulas import slow_fpr95


def test_metrics_match_their_definitions_with_ties():
    random = np.random.default_rng(0)
    for _ in range(30):
        known, novel = (random.normal(mean, 2, random.integers(1, 70)).round() for mean in (1, 0))
        found = detection_metrics(known, novel)
        assert found["auroc"] == pytest.approx(
            np.mean((known[:, None] > novel) + (known[:, None] == novel) / 2)
        )
        assert found["fpr95"] == pytest.approx(slow_fpr95(-novel, -known))
        assert found["fpr95_id_positive"] == pytest.approx(slow_fpr95(known, novel))
        assert detection_metrics(known + 100, novel + 100) == pytest.approx(found)


@pytest.mark.parametrize("decimals", [0, 6])
def test_the_areas_are_scikit_learn_s(decimals):
    random = np.random.default_rng(decimals)
    for _ in range(5):
        known, novel = (random.normal(mean, 2, random.integers(1, 70)).round(decimals) for mean in (1, 0))
        scores, is_known = np.r_[known, novel], np.r_[np.ones_like(known), np.zeros_like(novel)]
        steps, trapezoids = detection_metrics(known, novel), detection_metrics(known, novel, trapezoid=True)
        assert steps["auroc"] == pytest.approx(roc_auc_score(is_known, scores))
        for name, *side in [("aupr_in", is_known, scores), ("aupr_out", 1 - is_known, -scores)]:
            precision, recall, _ = precision_recall_curve(*side)
            assert steps[name] == pytest.approx(average_precision_score(*side))
            assert trapezoids[name] == pytest.approx(auc(recall, precision))


@pytest.mark.parametrize("novel", [[], [np.nan], [0, -np.inf]])
def test_no_figure_comes_of_missing_scores(novel):
    with pytest.raises(ValueError, match="finite"):
        detection_metrics(np.ones(3), np.array(novel))


def test_constant_scores_are_chance():
    found = detection_metrics(np.ones(30), np.ones(10))
    assert found == {"auroc": 0.5, "aupr_in": 0.75, "aupr_out": 0.25, "fpr95": 1, "fpr95_id_positive": 1}
    assert angular_separability(np.ones(3), np.ones(3))["separability"] is None


def test_angular_separability():
    found = angular_separability(np.cos([0.1, 0.3]), np.cos([0.8, 1.2]))
    expected = {"separability": 0.64 / 0.05, "mean_in": 0.2, "std_in": 0.1, "mean_out": 1.0, "std_out": 0.2}
    assert found == pytest.approx(expected)


def test_the_roc_curve_is_scikit_learn_s():
    random = np.random.default_rng(0)
    known, novel = random.integers(3, 20, 50), random.integers(0, 15, 31)  # With ties.
    is_novel = np.arange(81) >= 50
    expected = sklearn_roc_curve(is_novel, -np.concatenate([known, novel]), drop_intermediate=False)[:2]
    np.testing.assert_allclose(roc_curve(known, novel), expected)
