"""`eval.tune`, `data.val`, `data.ood_groups` and `eval.whole_bank`, through `fastood eval`."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fastood
from fastood.scores import statistics
from tests.evaluation.tuning_images import KNOWN_PATHS, NOVEL, VALIDATION
from tests.support import LEVELS, random_images, toy_recipe, write_images


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def tuning(tmp_path):
    known = write_images(tmp_path / "val.beton", *VALIDATION, KNOWN_PATHS, LEVELS)
    novel = write_images(tmp_path / "novel.beton", NOVEL)
    return "eval.tune=true", f"data.val={known}", f"data.val_ood.novel={novel}"


def evaluated(cli, run, *overrides):
    outcome = cli("eval", run, *overrides)
    assert outcome.status == 0, outcome.err
    return json.loads((run / "metrics.json").read_text()), outcome.out


def test_the_best_point_on_validation_is_chosen_saved_shown_and_used(run, cli, tuning):
    temperatures, aurocs = [0.1, 1.0, 30.0], []
    for temperature in temperatures:
        evaluated(cli, run, "eval.scores=msp_t", f"eval.temperature={temperature}")
        scores = fastood.Detector.load(run).score(np.concatenate([VALIDATION[0], NOVEL]))["msp_t"]
        aurocs.append(roc_auc_score(np.arange(len(scores)) < len(VALIDATION[0]), scores))
    best = temperatures[np.argmax(aurocs)]
    assert len(set(aurocs)) > 1
    expected, _ = evaluated(cli, run, "eval.scores=msp_t", f"eval.temperature={best}")

    grid = f"eval.grid.temperature={temperatures}"
    metrics, out = evaluated(cli, run, "eval.scores=msp_t", "detector.score=msp_t", grid, *tuning)
    assert metrics["tuned"] == {
        "msp_t": {"settings": {"temperature": best}, "auroc": pytest.approx(max(aurocs))}
    }
    assert metrics["rows"] == expected["rows"] and "temperature" in out
    assert "novel" not in np.load(run / "scores.npz")["set"]
    table, scores = np.load(run / "scores.npz"), fastood.Detector.load(run).score(random_images(23, 4))
    np.testing.assert_allclose(scores["msp_t"], table["msp_t"][table["set"] == "noise"], 1e-3)


@pytest.mark.slow
def test_test_sets_have_no_say(run, cli, tuning):
    scores = "eval.scores=[gen, ash, react, knn, nci, fdbd]"
    one, _ = evaluated(cli, run, scores, *tuning)
    other, _ = evaluated(cli, run, scores, "data.ood={}", *tuning)
    assert one["tuned"] == other["tuned"] and len(one["tuned"]) == 6


def test_a_point_that_cannot_apply_is_skipped(run, cli, tuning):
    grids = "eval.grid={vim_dim: [100000, 3], knn_k: [100000]}"
    metrics, _ = evaluated(cli, run, "eval.scores=[vim, knn]", grids, *tuning)
    assert [metrics["tuned"][name]["settings"] for name in ("vim", "knn")] == [{"vim_dim": 3}, {}]


def test_odin_s_choice_is_the_step_that_the_test_sets_take(run, cli, tuning):
    tuned, _ = evaluated(cli, run, "eval.scores=odin", *tuning)
    chosen = [f"eval.{key}={value}" for key, value in tuned["tuned"]["odin"]["settings"].items()]
    assert len(chosen) == 2 and evaluated(cli, run, "eval.scores=odin", *chosen)[0]["rows"] == tuned["rows"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eval.tune=true"], "eval.tune needs novel images that are in no test set"),
        (["data.val_ood.a=noise.beton"], "data.val_ood.a is the same file as data.ood.noise"),
        (["data.val=test.beton"], "data.val is the same file as data.test"),
        (["data.ood_groups.deep=[L3]"], "no class is held out at that level"),
    ],
)
def test_what_would_bias_a_choice_is_refused(run, cli, overrides, message):
    outcome = cli("eval", run, *overrides)
    assert outcome.status == 2 and message in outcome.err


def test_a_group_is_the_unweighted_mean_of_its_sets(run, cli):
    metrics, out = evaluated(cli, run, "eval.scores=msp", "data.ood_groups.mixed=[L2, dark]")
    rows = [row for row in metrics["rows"] if row["novel"] in ("L2", "dark")]
    assert rows[0]["n_novel"] != rows[1]["n_novel"] and "mixed" in out
    for metric in ("auroc", "fpr95", "aupr_in"):
        assert metrics["means"][0][metric] == pytest.approx((rows[0][metric] + rows[1][metric]) / 2)


def test_the_whole_bank_is_searched_in_evaluation_and_by_the_detector(run, cli, monkeypatch):
    knn = "eval.scores=knn", "eval.knn_k=5"
    expected, _ = evaluated(cli, run, *knn)
    (run / "statistics.safetensors").unlink()
    monkeypatch.setattr(statistics, "BANK_CAP", 10)
    monkeypatch.setattr("fastood.evaluation.features.CHUNK", 40)
    assert evaluated(cli, run, *knn)[0]["rows"] != expected["rows"]
    assert evaluated(cli, run, *knn, "eval.whole_bank=true")[0]["rows"] == expected["rows"]
    table, scores = np.load(run / "scores.npz"), fastood.Detector.load(run).score(random_images(23, 4))
    np.testing.assert_allclose(scores["knn"], table["knn"][table["set"] == "noise"], 1e-2)
    shutil.rmtree(run / "features")
    with pytest.raises(fastood.InputError, match="fastood eval"):
        fastood.Detector.load(run)


def test_with_data_val_all_training_images_are_trained_on(data, tmp_path, tuning):
    loader = fastood.Loader(toy_recipe(data, *tuning), "cpu")
    assert sum(len(batch.images) for batch in loader.epoch(0)) == 4 * 30
    assert sum(len(batch.images) for batch in loader.validation()) == 4 * 8
    metrics = fastood.fit(toy_recipe(data, f"output={tmp_path / 'run'}", "optim.keep=best", *tuning))
    scores = fastood.Detector.load(tmp_path / "run").score(VALIDATION[0])["msp"]
    assert np.count_nonzero(scores >= metrics["detector"]["upper"]) == 31  # 5% of 33 is 1.65.
    assert metrics["detector"]["acceptance"]["images"] == 32
