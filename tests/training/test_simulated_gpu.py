"""The CUDA path, as far as a simulated device can show it."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import fastood
from fastood.models.single_pass import evaluation_batch_size
from fastood.scores.registry import SCORES
from fastood.training.loop import Trainer
from tests.simulated_gpu import CUDA, simulated_gpu
from tests.support import assert_same_weights, random_images, toy_recipe
from tests.training.test_fast_cnn import FAST

pytestmark = [
    pytest.mark.slow,
    pytest.mark.cpu,
]
RESIZED = "data={resize: 11, augment: {pad: 0, resized_crop: true}}"
EVERYTHING = (
    *("plugins=tests.plugin", "method.name=centres", "data.augment.transform=tests.plugin:noisy"),
    "optim={name: adamw, lr: 0.003, accumulate: 2, clip_norm: 1}",
    "optim={label_smoothing: 0.1, ema_decay: 0.9, keep: best}",
)


@pytest.fixture
def gpu():
    with simulated_gpu() as simulator:
        yield simulator


def test_the_simulator_refuses_and_counts_what_a_gpu_would(gpu):
    there, here = torch.ones(3, device="cuda"), torch.ones(3)
    assert (there.device, (there * 2).is_cuda, here.is_cuda, gpu.waits) == (CUDA, True, False, [])
    with pytest.raises(RuntimeError, match="same device"):
        there + here
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()
    with pytest.raises(RuntimeError, match="before waiting"):
        there.to("cpu", non_blocking=True).sum()
    assert there.sum().item() == there.cpu().sum() == len(there[there > 0])
    assert gpu.waits == ["item", "cpu", "__getitem__"]


@pytest.mark.parametrize(
    "settings",
    [
        ("method.name=ternary_mixoe", "data.source=resident"),
        ("method.name=energy", "data.source=streamed", "optim.lr=0.001", RESIZED),
        EVERYTHING,
        FAST,
        ("method.name=mixoe", "data.augment={policy: rand, erase: 0.5, first_crop: 8}"),
    ],
    ids=["resident", "streamed", "everything", "fast", "augmented"],
)
def test_no_step_waits_for_the_device_and_an_epoch_hardly_does(data, tmp_path, gpu, monkeypatch, settings):
    waits = {"_take_step": [], "_epoch": []}

    def count(name):
        original = getattr(Trainer, name)

        def counting(*arguments):
            before = len(gpu.waits)
            original(*arguments)
            waits[name].append(gpu.waits[before:])

        monkeypatch.setattr(Trainer, name, counting)

    count("_take_step"), count("_epoch")
    fastood.fit(toy_recipe(data, f"output={tmp_path}", "optim.epochs=11", "optim.batch_size=20", *settings))
    steps = len(waits["_take_step"]) // 11
    # The second epoch shows no inputs. It uploads its plan and validation's, and reads the loss and accuracy.
    assert waits["_take_step"][steps : 2 * steps] == [["to"], *[[]] * (steps - 1)]
    # The best epoch and the checkpoint also ask whether a plug-in's loss has trained the head.
    asked = ["__bool__"] * 2 if settings is EVERYTHING else []
    assert waits["_epoch"][1] == ["to", "cpu", "to", "cpu", *asked]
    assert gpu.streams == 1
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["hardware"]["device"], record["runtime"]["precision"]) == ("a simulated GPU", "bfloat16")


@pytest.mark.parametrize("settings", [("method.name=mixoe", RESIZED), EVERYTHING], ids=["sgd", "everything"])
def test_a_run_resumes_on_the_device(data, tmp_path, gpu, monkeypatch, settings):
    whole, broken = (toy_recipe(data, f"output={tmp_path / name}", *settings) for name in ("whole", "broken"))
    fastood.fit(whole)
    take_step = Trainer._take_step

    def signalled(trainer, batches):
        take_step(trainer, batches)
        if trainer.step == trainer.epoch_steps + 1:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Trainer, "_take_step", signalled)
    with pytest.raises(SystemExit):
        fastood.fit(broken)
    fastood.fit(broken)
    assert_same_weights(whole.output, broken.output)


def test_the_device_trains_evaluates_and_predicts_as_the_cpu_does(data, tmp_path, cli):
    Image.fromarray(random_images(1)[0]).save(image := tmp_path / "image.png")

    def use(run):
        recipe = toy_recipe(data, f"output={run}", "plugins=tests.plugin", "runtime.precision=float32")
        fastood.fit(recipe)
        assert cli("eval", run, f"eval.scores=[{', '.join(SCORES)}]", "detector.score=quantile").status == 0
        detector = fastood.Detector.load(run)
        test = next(fastood.Loader(recipe, next(detector.classifier.parameters()).device).test())
        return {
            "weights": load_file(run / "model.safetensors"),
            "scores": {name: np.load(run / "scores.npz")[name] for name in SCORES},
            "arrays": detector.score(random_images(3)),
            "file": detector.predict(image)[0]["score"],
            "accuracy": fastood.evaluate(detector.classifier, recipe)["accuracy"],
            "logits": detector.classifier(test.images).detach().cpu(),
        }

    with simulated_gpu() as gpu:
        there = use(tmp_path / "gpu")
    assert gpu.waits
    torch.testing.assert_close(there, use(tmp_path / "cpu"), rtol=1e-3, atol=1e-4)


def test_evaluation_batches_follow_the_device_s_memory(gpu):
    def size(gigabytes, side, classes=1000):
        gpu.free_bytes = gigabytes << 30
        return evaluation_batch_size((side, side), classes, CUDA)

    assert [size(gigabytes, 224) for gigabytes in (4, 16, 78, 139)] == [16, 64, 256, 512]
    assert (size(78, 32), size(78, 32, classes=100_000), size(1, 448)) == (4096, 512, 4)
