"""Files of format version 1 must open in every later release. Never regenerate tests/fixtures/v1."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fastood
from fastood.beton.reader import Beton
from fastood.models.single_pass import SinglePass
from tests.support import KNOWN, LEVELS, PATHS, ROOT, pixels_of

TOLERANCE = 2e-2 if torch.cuda.is_available() else 1e-3


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/v1", tmp_path / "v1")


@pytest.mark.parametrize(("name", "per_class", "quality"), [("train", 6, None), ("test", 2, 95)])
def test_a_beton_opens_whole(v1, name, per_class, quality):
    (beton := Beton(v1 / f"{name}.beton")).verify()
    catalog = beton.catalog
    assert (beton.version, catalog.levels, catalog.paths, catalog.jpeg_quality) == (
        1,
        LEVELS,
        tuple(PATHS),
        quality,
    )
    assert catalog.buckets[1].tolist() == list(range(per_class, 2 * per_class))
    assert catalog.provenance.name(3) == "3.png"
    assert pixels_of(beton.path)[0].mean((0, 1)) == pytest.approx((220, 40, 40), abs=8)


def test_a_run_gives_the_scores_that_it_gave(v1):
    detector, table = fastood.Detector.load(v1 / "run"), np.load(v1 / "run/scores.npz")
    assert detector.classes == KNOWN
    scores = detector.score(pixels_of(v1 / "noise.beton"))
    for name in ("msp", "odin", "knn"):
        np.testing.assert_allclose(scores[name], table[name][table["set"] == "noise"], rtol=TOLERANCE)


@pytest.mark.pages
def test_a_run_is_reported_and_evaluated_again(v1, cli):
    before = json.loads((v1 / "run/metrics.json").read_text())
    assert cli("report", v1, "--output", v1 / "report.html").status == 0
    assert cli("eval", v1 / "run", f"data.root={v1}").status == 0
    after = json.loads((v1 / "run/metrics.json").read_text())
    assert (after["accuracy"], after["sets"]) == (before["accuracy"], before["sets"])
    assert after["detector"]["upper"] == pytest.approx(before["detector"]["upper"], rel=TOLERANCE)


@pytest.mark.skipif(
    "bias" not in repr(torch.nn.BatchNorm2d(1)),
    reason="features are kept by the network's printed form, so this torch computes them again",
)
def test_its_kept_features_and_logits_still_serve(v1, cli, monkeypatch):
    before = dict(np.load(v1 / "run/scores.npz"))
    monkeypatch.setattr(SinglePass, "__call__", lambda *_: pytest.fail("the network ran again"))
    assert cli("eval", v1 / "run", f"data.root={v1}").status == 0
    for name in ("msp", "odin", "knn"):
        np.testing.assert_allclose(np.load(v1 / "run/scores.npz")[name], before[name], rtol=TOLERANCE)


def test_a_checkpoint_resumes_to_the_run_s_weights(v1, cli):
    final = load_file(v1 / "run/model.safetensors")
    (v1 / "run/model.safetensors").unlink()
    (v1 / "run/metrics.json").unlink()
    outcome = cli("train", v1 / "run/recipe.yaml", f"output={v1}/run", f"data.root={v1}")
    assert outcome.status == 0 and "Resuming at step 58 of 60" in outcome.err
    torch.testing.assert_close(
        load_file(v1 / "run/model.safetensors"), final, atol=TOLERANCE / 10, rtol=TOLERANCE
    )


def test_a_mixoe_run_keeps_the_defaults_that_it_began_with(v1, cli):
    text = (v1 / "run/recipe.yaml").read_text()
    (v1 / "typed.yaml").write_text(re.sub(r"  (mix|lambda_per|beta|gamma): .*\n", "", text))
    for _ in range(2):  # The first sitting brings the folder to today's format.
        (v1 / "run/metrics.json").unlink()
        assert cli("train", v1 / "typed.yaml", f"output={v1}/run", f"data.root={v1}").status == 0
    method = fastood.Recipe.from_yaml(v1 / "run/recipe.yaml").method
    assert (method.passes, method.lambda_per, method.mix, method.gamma) == ("each", "batch", "cut", 5)


@pytest.mark.parametrize("name", ["run.json", "detector.json"])
def test_a_later_format_is_refused_by_name(v1, name):
    (v1 / "run" / name).write_text('{"format": 99}')
    with pytest.raises(fastood.InputError, match="written by a later release"):
        fastood.Detector.load(v1 / "run")
