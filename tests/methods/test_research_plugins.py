"""Losses that run the network or keep track of images, and scores that read a method's state."""

import json
import pickle
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import fastood
from fastood.runs.folder import Run
from tests.support import ROOT, pixels_of, random_images, run_command, toy_recipe, write_images

PLUGIN = f"plugins={ROOT / 'tests/research_plugin.py'}"
CIDER = PLUGIN, "method.name=cider", "eval.scores=[embedding_knn, prototype, knn]", "optim.epochs=4"


@pytest.fixture(autouse=True)
def forgotten(monkeypatch):
    """The registries are emptied after each test, so the file must be imported anew."""
    monkeypatch.delitem(sys.modules, "research_plugin", raising=False)


def embedded(run, pixels):
    weights = {key: each.double().numpy() for key, each in load_file(run / "method.safetensors").items()}
    features = fastood.Detector.load(run, trust_code=True).embed(pixels)
    hidden = (features @ weights["projection.0.weight"].T + weights["projection.0.bias"]).clip(0)
    return normalize(hidden @ weights["projection.2.weight"].T + weights["projection.2.bias"])


@pytest.mark.cpu
def test_cider_is_trained_and_scored_from_outside(data, tmp_path):
    metrics = fastood.fit(toy_recipe(data, f"output={tmp_path}", *CIDER, "detector.score=embedding_knn"))
    assert metrics["accuracy"] > 0.9
    table, noise = np.load(tmp_path / "scores.npz"), pixels_of(data / "noise.beton")
    recipe = Run(tmp_path).recipe()
    training = np.sort(
        torch.cat([batch.indices[batch.views["clean"]] for batch in fastood.Loader(recipe).epoch(0)])
    )
    neighbours = NearestNeighbors(n_neighbors=5).fit(
        embedded(tmp_path, pixels_of(data / "train.beton")[training])
    )
    expected = -neighbours.kneighbors(embedded(tmp_path, noise))[0][:, -1]
    np.testing.assert_allclose(table["embedding_knn"][table["set"] == "noise"], expected, atol=1e-4)
    detector = pickle.loads(pickle.dumps(fastood.Detector.load(tmp_path, trust_code=True)))
    np.testing.assert_allclose(detector.score(noise)["embedding_knn"], expected, atol=1e-4)


@pytest.mark.slow
def test_a_fresh_process_builds_the_state_again(data, tmp_path):
    before = fastood.fit(toy_recipe(data, f"output={tmp_path}", *CIDER))
    assert "--trust-code" in run_command("eval", tmp_path).stderr
    assert run_command("eval", tmp_path, "--trust-code").returncode == 0
    after = Run(tmp_path).metrics()
    assert [row["auroc"] for row in after["rows"]] == pytest.approx([row["auroc"] for row in before["rows"]])


def test_a_score_of_the_state_can_choose_the_epoch_while_the_head_is_untrained(data, tmp_path):
    novel = write_images(tmp_path / "novel.beton", random_images(20, 8))
    keeping = f"data.val_ood.a={novel}", "optim.keep=auroc", "detector.score=prototype"
    assert fastood.fit(toy_recipe(data, f"output={tmp_path}/run", *CIDER, *keeping))["accuracy"] > 0.9
    assert json.loads((tmp_path / "run/run.json").read_text())["best"]["score"] == "prototype"


def test_a_score_of_the_state_is_refused_for_a_method_that_has_none(data, cli, tmp_path):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", PLUGIN, "eval.scores=prototype")
    assert "The score prototype: It reads the state" in outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("precision", ["float32", "fastest"])
def test_a_loss_mines_outliers_and_runs_the_network(data, tmp_path, precision):
    settings = PLUGIN, "method.name=mined_divoe", f"runtime.precision={precision}"
    fastood.fit(toy_recipe(data, f"output={tmp_path}", *settings))
    state = load_file(tmp_path / "method.safetensors")
    assert (state["hardness"] < 0).tolist() == Run(tmp_path).assignment().reserved.tolist()
    assert state["gain"] > 0
    # The loss left the network in evaluation mode, in which BatchNorm would count no batch.
    assert load_file(tmp_path / "model.safetensors")["backbone.1.num_batches_tracked"] == 12


@pytest.mark.parametrize("frozen", [False, True])
def test_the_indices_are_those_of_the_rows(data, tmp_path, frozen):
    seen = []

    @fastood.register_method
    class Noting(fastood.Method):
        name: str = "noting"

        def loss(self, forward):
            seen.extend(
                zip(
                    forward.indices["clean"].tolist(),
                    forward.targets["clean"].argmax(1).tolist(),
                    strict=True,
                )
            )
            return super().loss(forward)

    plain = "data.augment={pad: 0, flip: false}", f"model.freeze={frozen}"
    fastood.fit(toy_recipe(data, f"output={tmp_path}", "method.name=noting", *plain))
    # The file has 30 images of each class, and its third and fourth are held out.
    assert {(index // 30, label) for index, label in seen} == {(0, 0), (1, 1), (4, 2), (5, 3)}
    assert len(set(seen)) == 96
