"""The tuned path on a real GPU. scripts/gpu-check.sh runs these."""

import json
import os
import signal

import pytest
import torch

import fastood
from fastood.training.loop import Trainer
from tests.support import toy_recipe

pytestmark = pytest.mark.cuda
# 96 training images, so each epoch ends in a short batch.
TUNED = "runtime.compile=null", "method.name=ternary_mixoe", "optim.batch_size=20", "optim.epochs=12"


@pytest.mark.parametrize("source", ["resident", "streamed"])
def test_the_default_step_learns_and_falls_back_nowhere(data, tmp_path, source):
    assert (
        fastood.fit(toy_recipe(data, f"output={tmp_path}", f"data.source={source}", *TUNED))["accuracy"] > 0.9
    )
    runtime = json.loads((tmp_path / "run.json").read_text())["runtime"]
    assert runtime["compile"] and runtime["cuda_graphs"] and runtime["fallbacks"] == []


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
