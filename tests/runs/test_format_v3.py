"""Runs of format version 3 must open in every later release. Never regenerate tests/fixtures/v3.

Its `hub` is a tiny BEiT with random weights, from which Muon trained `run`. `built-run` has a kernel head
on it, and a beton with groups and `--fit whole`.
"""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fastood
from fastood.beton.reader import Beton
from fastood.models.building import build_classifier
from tests.runs.stored import BETONS, TOLERANCE
from tests.support import ROOT, pixels_of

pytestmark = pytest.mark.slow

FIXTURES = ROOT / "tests/fixtures/v3"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(FIXTURES / "run", tmp_path / "run")


@pytest.mark.pages
def test_a_run_keeps_its_scores_and_its_findings_without_the_hub(run, cli):
    table, before = dict(np.load(run / "scores.npz")), json.loads((run / "metrics.json").read_text())
    scores = fastood.Detector.load(run).score(pixels_of(BETONS / "noise.beton"))
    for name in ("msp", "energy", "knn"):
        np.testing.assert_allclose(scores[name], table[name][table["set"] == "noise"], rtol=TOLERANCE)
    assert "The domain gate stops only 17%" in cli("report", run).out
    assert cli("eval", run, f"data.root={BETONS}").status == 0
    after = json.loads((run / "metrics.json").read_text())
    assert (after["accuracy"], after["sets"]) == (before["accuracy"], before["sets"])


def test_a_checkpoint_resumes_to_the_run_s_weights(run, cli):
    shutil.copytree(FIXTURES / "hub", run.parent / "hub")
    final = load_file(run / "model.safetensors")
    for file in ("model.safetensors", "metrics.json"):
        (run / file).unlink()
    outcome = cli("train", run / "recipe.yaml", f"output={run}", f"data.root={BETONS}")
    assert outcome.status == 0 and "Resuming at step 4 of 6" in outcome.err
    torch.testing.assert_close(load_file(run / "model.safetensors"), final, atol=TOLERANCE, rtol=TOLERANCE)


@pytest.mark.pages
def test_a_built_run_keeps_its_kernel_head_its_groups_and_its_doubts(tmp_path, cli):
    run = shutil.copytree(FIXTURES / "built-run", tmp_path / "built")
    table = {**np.load(run / "scores.npz"), **np.load(run / "margins.npz")}
    before = json.loads((run / "metrics.json").read_text())
    answers = fastood.Detector.load(run).predict(pixels_of(run / "data/photos.beton")[table["index"]])
    for key, name in (("score", "kernel_head"), ("domain_score", "kernel_distance")):
        np.testing.assert_allclose([each[key] for each in answers], table[name], atol=TOLERANCE)
    assert [each["class"] for each in answers] == table["prediction"].tolist()
    assert Beton(run / "data/photos.beton").catalog.groups[:4].tolist() == [0, 0, 2, 2]
    assert "cat/013.png" in cli("report", run).out
    for arguments in (["calibrate", run, "--accept", 0.95], ["eval", run]):
        assert cli(*arguments).status == 0
        after = json.loads((run / "metrics.json").read_text())
        assert (after["confusion"], after["sets"]) == (before["confusion"], before["sets"])


def test_the_fast_network_keeps_the_tensors_that_its_runs_have():
    """Such a run would be too large a fixture."""
    tensors = build_classifier("fast-cnn", 10, (32, 32)).state_dict()
    assert {name: tuple(each.shape) for name, each in tensors.items() if each.ndim > 1} == {
        "backbone.0.weight": (24, 3, 2, 2),
        "backbone.2.weight": (64, 24, 3, 3),
        "backbone.5.weight": (64, 64, 3, 3),
        "backbone.8.weight": (128, 64, 3, 3),
        "backbone.11.weight": (128, 128, 3, 3),
        "backbone.14.weight": (256, 128, 3, 3),
        "backbone.17.weight": (256, 256, 3, 3),
        "head.weight": (10, 256),
    }
