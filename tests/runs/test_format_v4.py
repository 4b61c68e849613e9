"""Runs of format version 4 must open in every later release. Never regenerate tests/fixtures/v4.

`built-run` was built with --from on the `hub` of version 3. Its washers were the new class.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastood
from fastood.beton.reader import Beton
from tests.detector.built_runs import sides
from tests.inspection_line import save_parts
from tests.runs.stored import TOLERANCE
from tests.support import ROOT, pixels_of

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests/fixtures/v3/hub", "hub")
    return shutil.copytree(ROOT / "tests/fixtures/v4/built-run", Path("built"))


def test_it_keeps_its_answers_its_split_and_its_examples(run, cli):
    table, before = dict(np.load(run / "scores.npz")), json.loads((run / "metrics.json").read_text())
    detector, beton = fastood.Detector.load(run), Beton(run / "data/photos.beton")
    answers = detector.predict(pixels_of(beton.path)[table["index"]])
    np.testing.assert_allclose([each["score"] for each in answers], table["kernel_head"], atol=TOLERANCE)
    assert beton.catalog.preparation.reduced and np.bincount(beton.catalog.sides).tolist() == [20, 4, 4, 10]
    dark = save_parts(Path("dark"), {"bolt": 15, "nut": 15}, 1, lambda pixels: pixels // 3)
    assert "darker" in detector.scan(dark, "scanned")["shift"]
    assert cli("eval", run).status == 0
    assert json.loads((run / "metrics.json").read_text())["sets"] == before["sets"]


def test_its_manifest_serves_a_later_build(run, cli):
    beton, before = Beton(run / "data/photos.beton"), sides(run)
    for index, pixels in enumerate(pixels_of(beton.path)):
        (file := Path("photos", beton.catalog.provenance.name(index))).parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels).save(file)
    shutil.rmtree(run / "data")
    assert cli("build", save_parts(Path("photos"), {"anchor": 10}), "new", "--from", run).status == 0
    assert before.items() <= sides("new").items()
    assert not fastood.Recipe.from_yaml("new/recipe.yaml").data.keep_copies
