"""Runs of format version 2 must open in every later release. Never regenerate tests/fixtures/v2.

Its network is `test_optimizers.network`, and its method and score are in tests/plugin.py.
"""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fastood
from tests.beton.test_decoding import images_of
from tests.runs.stored import BETONS, TOLERANCE
from tests.support import ROOT, pixels_of


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/v2/run", tmp_path / "run")


def test_a_run_gives_the_scores_that_it_gave(run):
    table = np.load(run / "scores.npz")
    scores = fastood.Detector.load(run, trust_code=True).score(pixels_of(BETONS / "noise.beton"))
    for name in ("msp", "odin", "knn", "quantile"):
        np.testing.assert_allclose(scores[name], table[name][table["set"] == "noise"], rtol=TOLERANCE)


@pytest.mark.pages
def test_a_run_is_reported_and_evaluated_again(run, cli):
    before = json.loads((run / "metrics.json").read_text())
    assert "centres" in cli("report", run).out
    assert cli("eval", run, f"data.root={BETONS}", "--trust-code").status == 0
    after = json.loads((run / "metrics.json").read_text())
    assert (after["accuracy"], after["sets"]) == (before["accuracy"], before["sets"])
    assert after["detector"]["upper"] == pytest.approx(before["detector"]["upper"], rel=TOLERANCE)


def test_a_checkpoint_resumes_to_the_run_s_weights(run, cli):
    files = run / "model.safetensors", run / "method.safetensors"
    final = list(map(load_file, files))
    for file in (*files, run / "metrics.json"):
        file.unlink()
    outcome = cli("train", run / "recipe.yaml", f"output={run}", f"data.root={BETONS}")
    assert outcome.status == 0 and "Resuming at step 18 of 20" in outcome.err
    torch.testing.assert_close(list(map(load_file, files)), final, atol=TOLERANCE / 10, rtol=TOLERANCE)


def test_a_run_on_images_of_several_sizes_gives_the_scores_that_it_gave():
    run = ROOT / "tests/fixtures/v2/resized-run"
    detector = fastood.Detector.load(run, trust_code=True)
    scores = [detector.score(image[None])["energy"][0] for image in images_of(run.parent / "shapes.beton")]
    np.testing.assert_allclose(scores, np.load(run / "scores.npz")["energy"], rtol=TOLERANCE)


@pytest.mark.pages
def test_an_imported_run_keeps_its_chosen_settings_and_its_whole_bank(tmp_path, cli):
    run = shutil.copytree(ROOT / "tests/fixtures/v2/imported-run", tmp_path / "run")
    table, before = dict(np.load(run / "scores.npz")), json.loads((run / "metrics.json").read_text())
    scores = fastood.Detector.load(run, trust_code=True).score(pixels_of(BETONS / "noise.beton"))
    for name in ("knn", "gen", "temp_scaling", "nnguide"):
        np.testing.assert_allclose(scores[name], table[name][table["set"] == "noise"], rtol=TOLERANCE)
    assert "knn_k" in cli("report", run).out
    moved = f"data.root={BETONS}", f"data.val_ood.shapes={ROOT / 'tests/fixtures/v2/plain.beton'}"
    assert cli("eval", run, *moved, "--trust-code").status == 0
    assert json.loads((run / "metrics.json").read_text())["tuned"]["knn"] == before["tuned"]["knn"]


@pytest.mark.slow
@pytest.mark.pages
def test_a_built_run_of_a_transformers_model_keeps_its_verdicts(tmp_path, cli):
    run = shutil.copytree(ROOT / "tests/fixtures/v2/built-run", tmp_path / "run")
    table, before = dict(np.load(run / "scores.npz")), json.loads((run / "metrics.json").read_text())
    answers = fastood.Detector.load(run).predict(pixels_of(run / "data/photos.beton")[table["index"]])
    np.testing.assert_allclose([each["domain_score"] for each in answers], table["knn"], rtol=10 * TOLERANCE)
    assert [each["verdict"] for each in answers].count("known") == before["confusion"]["id"]["known"]
    for arguments in (["calibrate", run, "--accept", 0.95], ["eval", run]):
        assert cli(*arguments).status == 0
        assert json.loads((run / "metrics.json").read_text())["confusion"] == before["confusion"]
