"""Resuming after the user's own code has been edited."""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from fastood.training.loop import Trainer

FILES = {
    "own_method.py": """\
import fastood
from own_helpers import WEIGHT


@fastood.register_method
class Own(fastood.Method):
    name: str = "own"

    def views(self):
        return {fastood.View("clean"): 1.0 * WEIGHT}
""",
    "own_helpers.py": "WEIGHT = 1.0\n",
    "own_transform.py": "def dim(images):\n    return 1.0 * images\n",
    "own_network.py": """\
from torch import nn


def build(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(300, 8), nn.ELU(1.0), nn.Linear(8, classes))
""",
}
OWN = (
    "plugins=own_method",
    "method.name=own",
    "data.augment.transform=own_transform:dim",
    "model.factory=own_network:build",
    "optim.epochs=1",
)


def edit(name, old="1.0", new="0.5"):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.fixture
def train(data, cli, tmp_path, monkeypatch):
    """Resumes a run that was stopped after its second step."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    take_step = Trainer._take_step

    def signalled(trainer, batches):
        take_step(trainer, batches)
        if trainer.step == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    def train(*overrides):
        return cli("train", data / "recipe.yaml", "output=run", *OWN, *overrides)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_take_step", signalled)
        assert train().status == 143
    yield train
    for name in FILES:
        sys.modules.pop(Path(name).stem)


@pytest.mark.parametrize("name", FILES)
def test_changed_code_is_refused(train, name):
    edit(name)
    outcome = train()
    assert outcome.status == 2
    assert f"{name} has changed" in outcome.err


def test_comments_docstrings_and_formatting_may_change(train):
    edit("own_method.py", "def views(self):", 'def views(\n self,\n):  # Edited.\n        """The views."""')
    assert train().status == 0


def test_changed_code_can_be_accepted(train):
    edit("own_method.py")
    assert "Resuming at step 2" in train("checkpoint.check_code=false").err


def test_a_finished_run_is_shown_whatever_has_changed(train):
    train()
    edit("own_method.py")
    assert train().status == 0


@pytest.mark.parametrize(("weight", "status"), [("1.0", 0), ("0.5", 2)])
def test_a_run_that_has_only_its_method_s_file_hash_is_held_to_that(train, weight, status):
    record = json.loads(Path("run/run.json").read_text())
    record.pop("code", None)
    record["method_code"] = hashlib.sha256(Path("own_method.py").read_bytes()).hexdigest()
    Path("run/run.json").write_text(json.dumps(record))
    edit("own_method.py", new=weight)
    assert train().status == status


def test_a_sweep_does_not_share_a_training_of_earlier_code(train, data, cli):
    sweep = "sweep", data / "recipe.yaml", "output=sweep", *OWN, "--vary"
    cli(*sweep, "detector.accept=0.9")
    edit("own_method.py")
    outcome = cli(*sweep, "detector.accept=0.9,0.8")
    assert outcome.status == 0
    assert "Taking the training" not in outcome.err
