"""Methods whose loss leaves the head alone, always or in some epochs."""

import json
import os
import signal

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fastood
from fastood.training.loop import Trainer
from fastood.training.validation import Validation, Validator
from tests.support import assert_same_weights, toy_recipe

pytestmark = pytest.mark.cpu
EPOCH_STEPS = 6


class OwnHead(fastood.Method):
    """It trains the backbone through a layer of its own, and the head in the steps from `start` to `stop`."""

    name: str = "own_head"
    start: int = 0
    stop: int = 0
    weight: float = 1.0
    writes: bool = False

    def state(self, classes, width):
        return {"layer": nn.Linear(width, classes), "steps": torch.zeros(())}

    def loss(self, forward):
        state = forward.state
        terms = {"own": F.cross_entropy(state.layer(forward.features["clean"]), forward.targets["clean"])}
        if self.start <= state.steps < self.stop:
            terms["clean"] = self.weight * super().loss(forward)["clean"]
        if self.writes:
            forward.head.load_state_dict(state.layer.state_dict())
        state.steps += 1
        return terms


@pytest.fixture
def fit(data, tmp_path):
    fastood.register_method(OwnHead)

    def fit(name, *overrides):
        settings = "method.name=own_head", "optim.epochs=3", *overrides
        return fastood.fit(toy_recipe(data, f"output={tmp_path / name}", *settings))

    return fit


@pytest.mark.parametrize("method", ["{stop: 0}", "{stop: 100, weight: 0}"])
def test_a_head_that_the_loss_leaves_alone_is_fitted(fit, method):
    assert fit("run", f"method={method}")["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("method", "epoch"),
    [
        ("{stop: 0}", None),
        (f"{{stop: {EPOCH_STEPS}}}", None),
        (f"{{start: {EPOCH_STEPS}, stop: 100}}", 2),
        ("{writes: true}", 1),
    ],
)
def test_only_epochs_that_train_the_head_can_be_best(fit, tmp_path, monkeypatch, method, epoch):
    accuracies = iter([0.9, 0.5, 0.2])
    monkeypatch.setattr(Validator, "measure", lambda *_: Validation({"accuracy": next(accuracies)}, None))
    fit("run", f"method={method}", "optim.keep=best")
    best = json.loads((tmp_path / "run/run.json").read_text())["best"] or {}
    assert best.get("epoch") == epoch


def test_a_stop_does_not_lose_that_the_head_was_trained(fit, tmp_path, monkeypatch):
    settings = "method.stop=2", "optim.epochs=1"
    fit("whole", *settings)
    take_step = Trainer._take_step

    def signalled(trainer, batches):
        take_step(trainer, batches)
        if trainer.step == 3:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Trainer, "_take_step", signalled)
    with pytest.raises(SystemExit):
        fit("broken", *settings)
    fit("broken", *settings)
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
