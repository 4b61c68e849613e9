import numpy as np
import pytest

from fastood.detector.thresholds import Thresholds
from fastood.reporting.findings import advice

NONE = np.empty(0)


def test_thresholds_take_the_chosen_shares():
    known, outliers = np.arange(100.0, 200), np.arange(20.0)
    thresholds = Thresholds.fit(known, outliers, accept=0.93, reject=0.9)
    assert thresholds.verdicts(known).count("known") == 93
    assert thresholds.verdicts(outliers).count("true_ood") == 18
    assert thresholds.verdicts(np.array([107, 106.9, 17.1, 17])) == [
        "known",
        "semantic_ood",
        "semantic_ood",
        "true_ood",
    ]


def test_the_upper_threshold_holds_on_fresh_images_within_sampling_error():
    random = np.random.default_rng(0)
    fitted = Thresholds.fit(random.normal(size=5000), NONE, 0.95, 0.95)
    assert fitted.verdicts(random.normal(size=5000)).count("known") / 5000 == pytest.approx(0.95, abs=0.013)


@pytest.mark.parametrize(
    ("known", "outliers", "verdicts", "words"),
    [
        (NONE, np.ones(5), [None, None], "data.val_fraction"),
        (np.ones(5), NONE, ["ood", "known"], "detector.calibration"),
        (np.ones(5), np.ones(5), ["ood", "known"], "thresholds cross"),
    ],
)
def test_a_missing_threshold_comes_with_advice(known, outliers, verdicts, words):
    thresholds = Thresholds.fit(known, outliers, 0.95, 0.95)
    assert thresholds.verdicts(np.array([0.0, 2.0])) == verdicts and words in advice(thresholds)


def test_stored_words_serve_for_a_finding_of_a_later_release():
    facts = {"findings": [{"kind": "later", "count": 3}], "advice": "Run: fastood eval RUN"}
    assert advice(Thresholds.saved(facts), "my {run}") == "Run: fastood eval 'my {run}'"
