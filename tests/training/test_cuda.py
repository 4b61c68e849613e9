"""The tuned path on a real GPU. scripts/gpu-check.sh runs these."""

import json
import os
import signal

import pytest
import torch
from safetensors.torch import load_file

import fastood
from fastood.training.loop import Trainer
from tests.support import toy_recipe

pytestmark = pytest.mark.cuda
# 96 training images, so each epoch ends in a short batch.
TUNED = "runtime.compile=null", "method.name=ternary_mixoe", "optim.batch_size=20", "optim.epochs=12"
OTHERS_NETWORK = "model.factory=tests.training.test_optimizers:network"


@pytest.mark.parametrize(
    "settings",
    [
        ("data.source=resident",),
        ("data.source=streamed",),
        ("runtime.compile=true",),
        ("runtime.compile=true", OTHERS_NETWORK),
    ],
    ids=["resident", "streamed", "compiled", "the compiler's graphs"],
)
def test_the_step_learns_in_graphs_and_falls_back_nowhere(data, tmp_path, settings):
    assert fastood.fit(toy_recipe(data, f"output={tmp_path}", *TUNED, *settings))["accuracy"] > 0.9
    runtime = json.loads((tmp_path / "run.json").read_text())["runtime"]
    assert runtime["cuda_graphs"] and runtime["fallbacks"] == []
    assert runtime["compile"] == ("runtime.compile=true" in settings)


@pytest.mark.parametrize(
    "settings",
    [
        ("optim.nesterov=true", "method.name=ternary_mixoe", "data.source=streamed"),
        ("optim={name: adamw, lr: 0.002, clip_norm: 0.5, ema_decay: 0.7}", "method.name=logitnorm"),
        ("optim={name: muon, lr: 0.1, nesterov: true, backbone_lr_scale: 0.5}", "method.name=t2fnorm"),
        ("model.freeze=true", "data.augment={pad: 0, flip: false}"),
    ],
    ids=["sgd", "adamw", "muon", "frozen"],
)
def test_replayed_steps_end_where_plain_ones_do(data, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    common = "optim={batch_size: 20, epochs: 3, schedule: cosine}", "runtime.precision=float32", *settings
    for run in ("true", "false"):
        fastood.fit(toy_recipe(data, f"output={tmp_path / run}", f"runtime.cuda_graphs={run}", *common))
        assert json.loads((tmp_path / run / "run.json").read_text())["runtime"]["cuda_graphs"] == (
            run == "true"
        )
    weights = [load_file(tmp_path / run / "model.safetensors") for run in ("true", "false")]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


def test_a_stopped_run_resumes_evaluates_and_predicts(data, tmp_path, monkeypatch):
    recipe, take_step = toy_recipe(data, f"output={tmp_path}", *TUNED), Trainer._take_step

    def signalled(trainer, batches):
        take_step(trainer, batches)
        if trainer.step == trainer.total_steps - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Trainer, "_take_step", signalled)
    with pytest.raises(SystemExit):
        fastood.fit(recipe)
    # One step is left, so the accuracy can come only from the checkpoint.
    accuracy = fastood.fit(recipe)["accuracy"]
    assert accuracy > 0.9
    assert fastood.evaluate(fastood.Detector.load(tmp_path).classifier, recipe)["accuracy"] == accuracy


def test_streaming_strands_no_memory(data):
    loader, reserved = fastood.Loader(toy_recipe(data, "data.source=streamed"), "cuda"), []
    for epoch in range(40):
        assert sum(len(batch.images) for batch in loader.epoch(epoch)) == 96
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[4]
