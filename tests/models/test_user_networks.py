"""Networks as their authors wrote them: with auxiliary outputs, computed weights or two heads."""

import json
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from fastood import Detector
from fastood.models.building import build_classifier, check_trainable
from fastood.models.weights import load_model
from fastood.runs.start import open_splits, starting_network
from fastood.training.loop import Trainer
from tests.support import assert_same_weights, pixels_of, toy_recipe

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]


def normalised(norm):
    def factory(classes):
        layers = norm(nn.Conv2d(3, 8, 3)), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        return nn.Sequential(*layers, norm(nn.Linear(8, 8)), norm(nn.Linear(8, classes)))

    return factory


old_weight_norm, old_spectral_norm = normalised(nn.utils.weight_norm), normalised(nn.utils.spectral_norm)
weight_norm, spectral_norm = map(normalised, (parametrizations.weight_norm, parametrizations.spectral_norm))


class Branching(nn.Module):
    def __init__(self, classes, combine):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(300, 8), nn.Tanh())
        self.head, self.other, self.combine = nn.Linear(8, classes), nn.Linear(8, classes), combine

    def forward(self, images):
        features = self.body(images)
        return self.combine(self.head(features), self.other(features), self.training)


def branching(combine):
    return lambda classes: Branching(classes, combine)


auxiliary = branching(lambda main, other, training: (main, other) if training else main)
named_auxiliary = branching(lambda main, other, training: {"aux": other, "out": main} if training else main)
added_in_training = branching(lambda main, other, training: main + other if training else main)
two_outputs = branching(lambda main, other, _: (main, other))
two_summed = branching(lambda main, other, _: main + other)
two_joined = branching(lambda main, other, _: torch.cat([main[:, :2], other[:, :2]], 1))


def training(data, output, factory):
    settings = f"output={output}", f"model.factory={__name__}:{factory}", "eval.scores=[energy,odin,cos]"
    return "train", data / "recipe.yaml", *settings, "detector.score=energy", "optim.epochs=3"


@pytest.mark.parametrize("factory", ["auxiliary", "named_auxiliary"])
def test_auxiliary_outputs_are_passed_over(cli, data, tmp_path, factory):
    assert cli(*training(data, tmp_path, factory)).status == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["accuracy"] > 0.9


def test_googlenet_trains_through_its_main_output(monkeypatch):
    monkeypatch.setattr(nn.init, "trunc_normal_", lambda *_, **__: None)  # Most of its building time.
    network = build_classifier("torchvision:googlenet", 3, (32, 32))
    check_trainable(network)
    assert network.train()(torch.randn(2, 3, 32, 32)).shape == (2, 3)


@pytest.mark.parametrize("factory", ["old_weight_norm", "old_spectral_norm", "weight_norm", "spectral_norm"])
def test_computed_weights_are_averaged_resumed_and_scored(cli, data, tmp_path, monkeypatch, factory):
    whole, resumed = (
        (*training(data, tmp_path / name, factory), "optim.ema_decay=0.5", "optim.batch_size=48")
        for name in ("whole", "resumed")
    )
    assert cli(*whole).status == 0
    with monkeypatch.context() as patch:
        epoch = Trainer._epoch
        patch.setattr(Trainer, "_epoch", lambda self, bar: sys.exit(9) if self.step else epoch(self, bar))
        assert cli(*resumed).status == 9
    assert "Resuming" in cli(*resumed).err
    assert_same_weights(tmp_path / "whole", tmp_path / "resumed")

    # The saved network, called as any module is, gives the scores of the evaluation and of the detector.
    network, card = load_model(tmp_path / "whole/model.safetensors", trust_code=True)
    images, steps = pixels_of(data / "noise.beton"), card.preprocessing
    inputs = torch.tensor((images[:, 1:-1, 1:-1] / 255 - steps.mean) / steps.std).float().permute(0, 3, 1, 2)
    expected = network(inputs).logsumexp(1).detach()
    scores = np.load(tmp_path / "whole/scores.npz")
    np.testing.assert_allclose(scores["energy"][scores["set"] == "noise"], expected, atol=1e-4)
    rows = Detector.load(tmp_path / "whole", trust_code=True).predict(list(images))
    np.testing.assert_allclose([row["score"] for row in rows], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("factory", "reason"),
    [
        ("two_outputs", "second head"),
        ("two_summed", "second head"),
        ("two_joined", "second head"),
        ("added_in_training", "in training mode"),
    ],
)
def test_what_cannot_be_trained_is_refused_first_and_for_its_true_reason(
    cli, data, tmp_path, factory, reason
):
    status, _, err = cli(*training(data, tmp_path / "run", factory))
    assert status == 2 and reason in err and "another size" not in err
    assert not (tmp_path / "run").exists()


def test_model_init_copies_a_head_whose_tensors_do_not_all_go_by_class(cli, data, tmp_path):
    assert cli(*training(data, tmp_path, "old_spectral_norm")).status == 0
    settings = f"model.factory={__name__}:old_spectral_norm", f"model.init={tmp_path}"
    recipe = toy_recipe(data, *settings)
    started = starting_network(recipe, open_splits(recipe)).classifier
    torch.testing.assert_close(
        started.state_dict(), load_model(tmp_path / "model.safetensors", True)[0].state_dict()
    )
