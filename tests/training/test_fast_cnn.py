"""The fast network with all that its recipe sets, as one of the ordinary ones."""

import json
import os
import signal

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

import fastood
from fastood.models.fast_cnn import LEAST_VARIANCE, Whitening
from fastood.training import arithmetic
from fastood.training.loop import Trainer
from tests.support import assert_same_weights, random_images, toy_recipe

FAST = (
    *("model.name=fast-cnn", "data.augment={crop: 12, flip: alternate}", "runtime.precision=fastest"),
    "optim={name: muon, lr: 0.05, nesterov: true, schedule: linear}",
)


@pytest.fixture(autouse=True)
def without_bfloat16(monkeypatch):
    monkeypatch.setattr(arithmetic, "has_fast_bfloat16", lambda: False)


def test_whitened_patches_have_unit_variance_and_no_correlation():
    torch.manual_seed(0)
    images, layer = F.avg_pool2d(torch.randn(40, 3, 12, 12), 3, 1) * 30, Whitening()
    layer.fit(images.split(16))
    directions, negatives = layer(images).transpose(0, 1).flatten(1).chunk(2)
    assert negatives.equal(-directions)
    moments = directions @ directions.T / directions.shape[1]
    torch.testing.assert_close(moments, torch.eye(12), atol=2 * LEAST_VARIANCE, rtol=0)


@pytest.mark.slow
@pytest.mark.cpu
def test_it_learns_and_resumes_exactly(data, tmp_path, monkeypatch):
    settings = *FAST, "method.name=intra_mixup", "optim.ema_decay=0.5"
    whole, broken = (toy_recipe(data, f"output={tmp_path / run}", *settings) for run in ("whole", "broken"))
    assert fastood.fit(whole)["accuracy"] > 0.9
    assert json.loads((whole.output / "run.json").read_text())["runtime"]["winograd"]
    take_step = Trainer._take_step

    def signalled(trainer, batches):
        take_step(trainer, batches)
        if trainer.step == trainer.epoch_steps - 2:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Trainer, "_take_step", signalled)
    with pytest.raises(SystemExit):
        fastood.fit(broken)
    fastood.fit(broken)
    assert_same_weights(whole.output, broken.output)


@pytest.mark.slow
def test_every_method_and_source_starts_from_the_same_whitening(data, tmp_path):
    filters = []
    for method, source in [("erm", "resident"), ("ternary_mixoe", "streamed")]:
        settings = f"method.name={method}", f"data.source={source}", "optim={epochs: 1, ema_decay: 0.9}"
        fastood.fit(toy_recipe(data, f"output={tmp_path / method}", *FAST, *settings))
        weights = load_file(tmp_path / method / "model.safetensors")
        assert weights["backbone.0.fitted"]
        filters.append(weights["backbone.0.weight"])
    torch.testing.assert_close(*filters)
    assert filters[0][:12].equal(-filters[0][12:])


@pytest.mark.slow
def test_its_detector_is_exported(data, tmp_path, cli):
    run = tmp_path / "run"
    fastood.fit(
        toy_recipe(data, f"output={run}", *FAST, "detector.domain_score=early_knn", "eval.mirror=true")
    )
    assert cli("export", run, tmp_path / "detector.onnx").status == 0
    session, images = onnxruntime.InferenceSession(tmp_path / "detector.onnx"), random_images(5)
    (scores,) = session.run(["score"], {session.get_inputs()[0].name: images})
    np.testing.assert_allclose(scores, fastood.Detector.load(run).score(images)["msp"], atol=1e-3)


def test_it_is_not_frozen_before_it_is_trained(data, tmp_path):
    with pytest.raises(fastood.InputError, match="no pretrained weights to freeze"):
        fastood.fit(toy_recipe(data, f"output={tmp_path / 'run'}", *FAST, "model.freeze=true"))


@pytest.mark.slow
def test_its_widths_stay_with_the_run(data, tmp_path, cli):
    fastood.fit(toy_recipe(data, f"output={tmp_path / 'run'}", *FAST, "model.options.widths=[40, 12]"))
    backbone = fastood.Detector.load(tmp_path / "run").classifier.backbone
    widths = [each.out_channels for each in backbone if isinstance(each, torch.nn.Conv2d)]
    assert widths == [24, 40, 40, 12, 12]
    weights = tmp_path / "run/model.safetensors"
    importing = (
        "import",
        weights,
        data / "recipe.yaml",
        f"output={tmp_path / 'imported'}",
        "data.augment.crop=12",
    )
    assert cli(*importing, "model.name=small-cnn").status == 2
    assert cli(*importing, "model.name=null").status == 0


@pytest.mark.slow
def test_the_fastest_evaluation_gives_the_detector_s_scores(data, tmp_path):
    fastood.fit(toy_recipe(data, f"output={tmp_path}", *FAST, "eval.scores=[energy]"))
    table = np.load(tmp_path / "scores.npz")
    own = fastood.Detector.load(tmp_path).score(random_images(23, 4))
    np.testing.assert_allclose(table["energy"][table["set"] == "noise"], own["energy"], atol=2e-3)
