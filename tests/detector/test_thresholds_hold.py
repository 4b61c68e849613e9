"""Thresholds come from images that the weights have not seen, and stay until they are given up."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy.stats import binomtest

import fastood
from fastood.metrics.calibration import checked_acceptance
from fastood.runs.start import open_splits
from tests.support import (
    KNOWN,
    LEVELS,
    PATHS,
    coloured_images,
    random_images,
    save_all,
    toy_recipe,
    write_images,
)

TRAINING_IMAGES, TRAINING_LABELS = coloured_images(PATHS, 30, 1)
KNOWN_PATHS = [path for path in PATHS if path[-1] in KNOWN]
FRESH = coloured_images(KNOWN_PATHS, 5, 9)[0]


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.detector.calibrate.write_run_page", lambda folder: None)
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def calibrated(run, cli, tmp_path):
    """Its gates are not those of its recipe."""
    assert cli("eval", run, "detector.score=knn", "eval.knn_k=3").status == 0
    assert (
        cli("calibrate", run, "--known", save_all(tmp_path / "dim", FRESH // 2), "--accept", 0.8).status == 0
    )
    return run


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def thresholds_of(run):
    return fastood.Detector.load(run).thresholds


def test_by_default_a_run_has_three_verdicts_and_calls_no_noise_known(data, tmp_path):
    metrics = fastood.fit(toy_recipe(data, f"output={tmp_path}", "data.outliers=null"))
    assert metrics["confusion"]["noise"] == {"known": 0, "semantic_ood": 0, "true_ood": 23}
    assert metrics["confusion"]["id"]["known"] > 35


@pytest.mark.parametrize("training_file", ["train.beton", "null"])
def test_imported_weights_get_thresholds_from_half_of_the_test_images(data, trained, tmp_path, training_file):
    recipe = toy_recipe(data, f"output={tmp_path}", f"data.train={training_file}")
    metrics = fastood.evaluate(fastood.Detector.load(trained).classifier, recipe, KNOWN, save=True)
    is_judged, table = np.load(tmp_path / "margins.npz")["is_judged"], np.load(tmp_path / "scores.npz")
    assert metrics["sets"]["id"]["count"] == 43
    assert sum(metrics["confusion"]["id"].values()) == is_judged[:43].sum() == 22
    assert set(np.load(tmp_path / "calibration.npz")["known"][:, 0]) <= set(table["msp"][~is_judged])
    assert metrics["confusion"]["noise"]["known"] == 0


def test_a_score_that_needs_validation_images_takes_them_out_of_an_import_s_test(data, trained):
    recipe = toy_recipe(data, "eval.scores=temp_scaling")
    assert (
        fastood.evaluate(fastood.Detector.load(trained).classifier, recipe)["sets"]["id"]["count"] == 43 - 8
    )


def test_a_run_without_validation_images_has_verdicts_and_can_be_scanned(data, tmp_path):
    fastood.fit(toy_recipe(data, f"output={tmp_path}/run", "data.val_fraction=0"))
    found = fastood.Detector.load(tmp_path / "run").scan(save_all(tmp_path / "noise", random_images(12, 7)))
    assert found["verdicts"] == {"known": 0, "semantic_ood": 0, "true_ood": 12}


@pytest.mark.parametrize("changes", [["seed=1"], ["data.val_fraction=0.5", "data.outlier_val_fraction=0.5"]])
def test_what_model_init_was_trained_on_sets_no_threshold(data, trained, changes):
    before, after = (
        open_splits(toy_recipe(data)),
        open_splits(toy_recipe(data, f"model.init={trained}", *changes)),
    )
    assert after.validation.indices.tolist() == before.validation.indices.tolist()
    assert after.reserved_outliers.indices.tolist() == before.reserved_outliers.indices.tolist()


def test_that_holds_when_the_images_are_converted_again_and_through_a_chain_of_runs(data, trained, tmp_path):
    order = np.random.default_rng(0).permutation(len(TRAINING_LABELS))
    again = write_images(
        tmp_path / "again.beton", TRAINING_IMAGES[order], TRAINING_LABELS[order], PATHS, LEVELS
    )
    others = write_images(tmp_path / "others.beton", *coloured_images(PATHS, 6, 8), PATHS, LEVELS)
    fastood.fit(
        toy_recipe(data, f"output={tmp_path}/second", f"model.init={trained}", f"data.train={others}")
    )
    third = open_splits(toy_recipe(data, f"model.init={tmp_path}/second", f"data.train={again}", "seed=2"))
    assert (
        sorted(order[third.validation.indices]) == open_splits(toy_recipe(data)).validation.indices.tolist()
    )


def test_an_import_of_a_run_s_own_weights_is_tested_only_on_what_they_have_not_seen(
    data, trained, cli, tmp_path
):
    keys = f"output={tmp_path}", "data.test=null", "data.test_fraction=0.1"
    assert cli("import", trained / "model.safetensors", data / "recipe.yaml", *keys).status == 0
    table = np.load(tmp_path / "scores.npz")
    assert set(table["index"][table["set"] == "id"]) < set(open_splits(toy_recipe(data)).validation.indices)


def test_a_start_from_foreign_weights_takes_no_test_share(data, trained, cli, tmp_path):
    recipe = toy_recipe(data, f"output={tmp_path}/foreign", "data.train=null")
    fastood.evaluate(fastood.Detector.load(trained).classifier, recipe, KNOWN, save=True)
    keys = (
        f"output={tmp_path}/run",
        f"model.init={tmp_path}/foreign",
        "data.test=null",
        "data.test_fraction=0.2",
    )
    assert "may have been trained on all of" in cli("train", data / "recipe.yaml", *keys).err


def test_outliers_that_no_method_trained_on_can_calibrate(data, cli, tmp_path):
    fastood.fit(toy_recipe(data, f"output={tmp_path}/run"))
    unrelated = save_all(tmp_path / "unrelated", random_images(50, 3)[:9])
    assert "Left out" not in cli("calibrate", tmp_path / "run", "--unrelated", unrelated).err


def test_a_class_that_model_init_has_learnt_cannot_be_held_out(data, trained, cli, tmp_path):
    keys = f"output={tmp_path}/run", f"model.init={trained}", "data.holdout.class=[cat]"
    outcome = cli("train", data / "recipe.yaml", *keys)
    assert outcome.status == 2 and "model.init was trained on 'cat'" in outcome.err


def test_a_run_reads_its_split_and_does_not_draw_it_again(run, cli, monkeypatch):
    before = metrics_of(run)["detector"]
    monkeypatch.setattr("fastood.data.splits.split_labelled", lambda *_: pytest.fail("it was drawn again"))
    monkeypatch.setattr("fastood.data.copies.stored_thumbnails", lambda *_: pytest.fail("it searched again"))
    assert cli("eval", run).status == 0
    assert metrics_of(run)["detector"] == before


def test_a_plain_evaluation_keeps_a_calibration(calibrated, cli):
    before, examples = metrics_of(calibrated), (calibrated / "examples.safetensors").read_bytes()
    assert cli("eval", calibrated, "eval.scores=[energy]").status == 0
    after = metrics_of(calibrated)
    assert (after["detector"], after["confusion"]) == (before["detector"], before["confusion"])
    assert (calibrated / "examples.safetensors").read_bytes() == examples


def test_a_new_aim_is_met_on_the_calibration_s_images(calibrated, cli):
    assert cli("eval", calibrated, "detector.accept=0.5").status == 0
    assert [each["verdict"] for each in fastood.Detector.load(calibrated).predict(FRESH // 2)].count(
        "known"
    ) == 10


@pytest.mark.parametrize(
    "override",
    ["detector.score=energy", "eval.knn_k=4", "detector.domain_score=knn", "data.val={folder}/val.beton"],
)
def test_another_gate_needs_the_calibration_to_be_given_up(calibrated, cli, override, tmp_path):
    write_images(tmp_path / "val.beton", *coloured_images(KNOWN_PATHS, 5, 6), KNOWN_PATHS, LEVELS)
    override = override.format(folder=tmp_path)
    before = thresholds_of(calibrated)
    refused = cli("eval", calibrated, override)
    assert refused.status == 2 and "--fresh-thresholds" in refused.err
    assert thresholds_of(calibrated) == before
    assert cli("eval", calibrated, override, "--fresh-thresholds").status == 0
    assert "calibrated" not in metrics_of(calibrated)["detector"]


def test_calibrate_leaves_out_training_images_and_their_near_duplicates(data, run, cli, tmp_path):
    expected = shutil.copytree(run, tmp_path / "expected")
    cli("calibrate", expected, "--known", save_all(tmp_path / "fresh", FRESH))
    seen = TRAINING_IMAGES[open_splits(toy_recipe(data)).train.indices[::4]]
    darker = [np.asarray(ImageEnhance.Brightness(Image.fromarray(each)).enhance(0.9)) for each in seen[:6]]
    outcome = cli("calibrate", run, "--known", save_all(tmp_path / "mixed", [*FRESH, *seen, *darker]))
    assert "Left out 30 images" in outcome.err
    assert thresholds_of(run) == thresholds_of(expected)


def test_calibrate_refuses_training_images_even_without_the_betons(data, run, cli, tmp_path):
    recipe = run / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace(".beton", "-gone.beton"))
    seen = save_all(tmp_path / "seen", TRAINING_IMAGES[open_splits(toy_recipe(data)).train.indices[:9]])
    outcome = cli("calibrate", run, "--known", seen)
    assert outcome.status == 2 and "trained on every image" in outcome.err


def test_test_images_that_contradict_the_promise_take_its_place(run, cli, tmp_path):
    images, labels = coloured_images(KNOWN_PATHS, 10, 9)
    dim = write_images(tmp_path / "dim.beton", images // 3, labels, KNOWN_PATHS, LEVELS)
    shown = " ".join(cli("eval", run, f"data.test={dim}").out.split())
    accepted = metrics_of(run)["confusion"]["id"]["known"]
    assert f"{accepted / 40:.1%} of 40 known test images were accepted, where the aim was 95%" in shown
    assert "so expect" not in shown
    assert metrics_of(run)["detector"]["acceptance"]["high"] < 0.7


@pytest.mark.parametrize(("accepted", "is_contradicted"), [(0, True), (70, True), (86, False), (100, False)])
def test_the_promise_falls_only_beyond_the_test_images_own_error(accepted, is_contradicted):
    found = checked_acceptance({"low": 0.9, "high": 0.98}, accepted, 100, 100)
    expected = binomtest(accepted, 100).proportion_ci() if is_contradicted else (0.9, 0.98)
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected))


def test_a_rare_class_is_named_beside_a_test_file(data, tmp_path):
    images, labels = coloured_images(PATHS, [60, 8, 2, 2, 60, 3], 1)
    file = write_images(tmp_path / "uneven.beton", images, labels, PATHS, LEVELS)
    warnings = fastood.fit(toy_recipe(data, f"output={tmp_path}/run", f"data.train={file}"))["warnings"]
    assert [each.partition(":")[0] for each in warnings] == ["'car'", "'dog'"]
