"""Runs of format version 5 must open in every later release. Never regenerate tests/fixtures/v5.

`run` was trained on the betons of version 1, with `test_optimizers.network`.
"""

import json
import shutil

import numpy as np
import pytest

import fastood
from fastood.runs.folder import Run
from tests.runs.stored import BETONS, TOLERANCE
from tests.support import ROOT, pixels_of


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/v5/run", tmp_path / "run")


def test_a_run_gives_the_scores_that_it_gave(run):
    table = {**np.load(run / "scores.npz"), **np.load(run / "margins.npz")}
    scores = fastood.Detector.load(run, trust_code=True).score(pixels_of(BETONS / "noise.beton"))
    for name in ("msp", "domain_knn"):
        np.testing.assert_allclose(scores[name], table[name][table["set"] == "noise"], rtol=10 * TOLERANCE)


def test_it_keeps_its_split(run, cli):
    before = json.loads((run / "metrics.json").read_text())
    assert cli("eval", run, f"data.root={BETONS}", "--trust-code").status == 0
    after = json.loads((run / "metrics.json").read_text())
    assert (after["sets"], after["confusion"]) == (before["sets"], before["confusion"])
    assert np.flatnonzero(Run(run).assignment().sides).tolist() == [1, 8, 15, 18, 24, 34]
