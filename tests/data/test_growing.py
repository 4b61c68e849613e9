"""An input that grows during training, and has another size in evaluation."""

import pytest
import torch
from torch import nn
from torchvision.transforms.v2 import functional as tv

import fastood
from fastood.data.sampler import Sampler
from fastood.data.splits import Splits
from fastood.methods.base import CLEAN
from fastood.training.loop import Trainer
from fastood.training.replaying import Replays
from tests.simulated_gpu import simulated_gpu
from tests.support import assert_same_weights, toy_recipe

GROWING = "data.augment={first_crop: 8, crop: 10, test_crop: 12}", "optim.epochs=3"


def splits_for(data, *settings):
    return Splits(toy_recipe(data, *settings).data, 0)


def one_size_only(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(300, 8), nn.ReLU(), nn.Linear(8, classes))


@pytest.mark.parametrize(
    ("first", "last", "sides"),
    [
        (128, 224, [128, 128, 160, 160, 192, 192, 224, 224]),
        (160, 224, [160, 160, 192, 192, 224, 224]),
        (16, 32, [16, 24, 32]),
        (160, 224, [160, 224]),
        (160, 224, [224]),
        (31, 32, [31, 31, 32, 32]),
        (32, 32, [32, 32]),
        ([17, 17, 25], 32, [17, 17, 25, 32, 32]),
        ([17, 17, 25], 32, [17, 32]),
        ([17], 32, [32]),
    ],
)
def test_the_epochs_are_shared_among_a_few_sizes(data, first, last, sides):
    splits = splits_for(data, f"data={{resize: 256, augment: {{first_crop: {first}, crop: {last}}}}}")
    sampler = Sampler(splits, [CLEAN], 16, length=lambda batches: (batches * len(sides), len(sides)))
    assert [sampler.shape(epoch) for epoch in range(len(sides))] == [(side, side) for side in sides]


def test_a_smaller_input_shows_the_same_view(data):
    plain = "data={mean: 0, std: 1, augment: {crop: 12, pad: 0, flip: false}}"
    full = next(fastood.Loader(toy_recipe(data, plain)).epoch(0)).images
    small = next(fastood.Loader(toy_recipe(data, plain, "data.augment.first_crop=8")).epoch(0)).images
    torch.testing.assert_close(small, tv.resize(full, [8, 8]), atol=1.1 / 255, rtol=0)


def test_only_evaluation_has_the_test_crop(data):
    loader = fastood.Loader(toy_recipe(data, "data.augment.test_crop=12"))
    batches = loader.epoch(0), loader.validation(), loader.test()
    assert [next(each).images.shape[-1] for each in batches] == [10, 12, 12]


@pytest.mark.cpu
def test_a_stopped_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    settings = (
        *GROWING,
        "method.name=intra_mixup",
        "data.augment={policy: rand, erase: 0.25}",
        "checkpoint.every=0.4",
    )
    fastood.fit(toy_recipe(data, f"output={tmp_path}/whole", *settings))
    recipe, take_step = toy_recipe(data, f"output={tmp_path}/stopped", *settings), Trainer._take_step

    def fail_midway(trainer, batches):
        if trainer.step == trainer.epoch_steps + 3:
            raise KeyboardInterrupt
        take_step(trainer, batches)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_take_step", fail_midway)
        fastood.fit(recipe)
    fastood.fit(recipe)
    assert_same_weights(tmp_path / "whole", tmp_path / "stopped")


@pytest.mark.cpu
@pytest.mark.slow
def test_each_size_has_its_own_cuda_graph(data, tmp_path):
    shapes = {}

    def replay(_, key, function, *inputs):
        shapes.setdefault(key, set()).add(inputs[0].shape)
        return function(*inputs)

    with simulated_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Replays, "__call__", replay)
        fastood.fit(toy_recipe(data, f"output={tmp_path}", *GROWING))
    assert {len(each) for each in shapes.values()} == {1}
    assert {shape[-1] for each in shapes.values() for shape in each if shape} == {8, 9, 10}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.augment.first_crop=11"], "the input ends at 10"),
        (["data.augment.test_crop=13"], "data.augment.test_crop is 13"),
        (["data.augment.first_crop=8", f"model.factory={__name__}:one_size_only"], "but not 8x8"),
    ],
)
def test_a_size_that_cannot_work_is_refused_before_any_work(data, tmp_path, settings, message):
    with pytest.raises(fastood.InputError, match=message):
        fastood.fit(toy_recipe(data, f"output={tmp_path}/run", *settings))
    assert not (tmp_path / "run").exists()
