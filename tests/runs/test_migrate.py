"""Runs of earlier formats keep their splits and their answers."""

import json
import shutil

import numpy as np
import pytest

import fastood
from fastood.analysis.results import Result
from fastood.data.files import DataFiles
from fastood.runs import migrate
from fastood.runs.folder import Run
from fastood.runs.splitting import splits_of
from tests.support import ROOT, random_images, save_all, toy_recipe, write_images

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(FIXTURES / "v1", tmp_path / "v1")


@pytest.mark.parametrize("name", ["v1/run", "v2/run", "v2/imported-run"])
def test_a_run_of_one_score_gives_each_test_image_the_verdict_that_it_had(name):
    stored = json.loads((FIXTURES / name / "metrics.json").read_text())
    result, old = Result(FIXTURES / name), stored["detector"]
    scores = result.column(old["score"])
    expected = np.where(scores >= old["upper"], "known", "true_ood").astype(object)
    if old["lower"] is not None:
        expected[(old["lower"] <= scores) & (scores < old["upper"])] = "semantic_ood"
    assert result.verdicts().tolist() == expected.tolist()
    for each, counts in result.metrics.confusion.items():
        assert counts == {verdict: np.sum(expected[result.members[each]] == verdict) for verdict in counts}
        assert counts["known"] == stored["confusion"][each]["known"]


def test_an_evaluation_leaves_such_a_run_s_thresholds_to_the_last_digit(v1, cli):
    before = json.loads((v1 / "run/detector.json").read_text())
    for _ in range(2):
        assert cli("eval", v1 / "run", f"data.root={v1}").status == 0
    after = fastood.Detector.load(v1 / "run").thresholds
    assert (after.upper, after.domain) == (before["upper"], before["lower"])


def test_a_run_of_format_1_can_be_calibrated_twice(v1, cli, tmp_path):
    upper = fastood.Detector.load(v1 / "run").thresholds.upper
    for seed in range(2):
        unrelated = save_all(tmp_path / f"{seed}", random_images(4, 20 + seed))
        assert cli("calibrate", v1 / "run", "--unrelated", unrelated).status == 0
    assert fastood.Detector.load(v1 / "run").thresholds.upper == upper


def test_such_a_run_can_be_given_the_default_domain_gate(v1, cli):
    assert cli("eval", v1 / "run", f"data.root={v1}", "detector.domain_score=domain_knn").status == 0
    assert json.loads((v1 / "run/metrics.json").read_text())["confusion"]["noise"]["known"] == 0


def test_a_run_that_resumes_stores_the_split_that_it_had(v1, cli):
    def validation():
        run = Run(v1 / "run")
        return splits_of(run.recipe([f"data.root={v1}"]), run=run).validation.indices.tolist()

    before = validation()
    (v1 / "run/metrics.json").unlink()
    assert cli("train", v1 / "run/recipe.yaml", f"output={v1}/run", f"data.root={v1}").status == 0
    assert Run(v1 / "run").record()["format"] == 5
    assert validation() == before


def test_beside_a_test_file_each_class_gave_the_images_with_the_lowest_keys(data, tmp_path):
    """Copies counted as any other images."""
    images = np.concatenate([random_images(20)] * 2)
    file = write_images(tmp_path / "copies.beton", images, np.arange(40) % 2, [("a",), ("b",)])
    recipe = toy_recipe(data, f"data.train={file}", f"data.test={file}", "data.holdout={}", "seed=7")
    found = migrate.assignment(recipe, DataFiles(recipe.data, None), {})

    def lowest(stream, members, count):
        keys = np.random.default_rng(np.random.SeedSequence(7, spawn_key=[stream])).random(max(members) + 1)
        return sorted(members, key=keys.__getitem__)[:count]

    expected = sorted(lowest(1, range(0, 40, 2), 4) + lowest(1, range(1, 40, 2), 4))
    assert np.flatnonzero(found.sides).tolist() == expected
    assert np.flatnonzero(found.reserved).tolist() == sorted(lowest(2, range(50), 10))


def test_a_stored_promise_is_held_to_its_test_images():
    stored = json.loads((FIXTURES / "v3/run/metrics.json").read_text())
    stored["detector"]["acceptance"] |= {"low": 0.9, "high": 0.98}
    stored["confusion"]["id"] = {"known": 630, "semantic_ood": 300, "true_ood": 70}
    assert migrate.metrics(stored)["detector"]["acceptance"]["high"] == pytest.approx(0.66, abs=0.002)


@pytest.mark.parametrize(
    ("words", "finding"),
    [
        (
            "The domain gate stops only 17% of the unrelated images",
            {"kind": "weak_domain_gate", "share": 0.17},
        ),
        ("Both gates have one score and one threshold", {"kind": "equal_gates", "share": None}),
    ],
)
def test_advice_that_was_stored_in_words_becomes_a_finding(words, finding):
    saved = {"format": 2, "score": "msp", "domain_score": "knn", "upper": 1, "domain": 0, "advice": words}
    assert migrate.detector(saved)["findings"] == [finding]
