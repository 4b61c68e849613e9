import random

import numpy as np
import pytest
import torch

import fastood
from tests.support import toy_recipe


def inverted(images):
    return 1 - images


def from_every_generator(images):
    return images * 0 + torch.tensor([torch.rand(()), random.random(), np.random.rand()]).view(3, 1, 1)


def smaller(images):
    return images[..., 1:]


def images_of(data, transform, *overrides, epoch=0):
    settings = "data.mean=0.5", "data.std=0.25", "method.name=mixoe", f"data.augment.transform={transform}"
    loader = fastood.Loader(toy_recipe(data, *settings, *overrides))
    return torch.cat([batch.images for batch in loader.epoch(epoch)])


def test_it_gets_the_mixed_pixels_and_its_result_is_normalised(data):
    torch.testing.assert_close(images_of(data, f"{__name__}:inverted"), -images_of(data, "null"))


def test_its_draws_follow_the_seed_and_leave_the_caller_s_alone(data):
    name, before = f"{__name__}:from_every_generator", (torch.get_rng_state(), random.getstate())
    first = images_of(data, name)
    assert torch.get_rng_state().equal(before[0]) and random.getstate() == before[1]
    torch.rand(1), random.random(), np.random.rand()
    assert images_of(data, name).equal(first)
    for other in (images_of(data, name, "seed=1"), images_of(data, name, epoch=1), first.flip(0)):
        assert (other[0] != first[0]).all()


def test_validation_and_test_images_are_left_alone(data):
    plain, changed = (
        fastood.Loader(toy_recipe(data, f"data.augment.transform={name}"))
        for name in ("null", f"{__name__}:inverted")
    )
    assert next(plain.validation()).images.equal(next(changed.validation()).images)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{__name__}:smaller", "Return a float tensor of the same shape"),
        ("torchvision.transforms.v2:RandAugment", "is a class"),
        ("absent:transform", "cannot import 'absent:transform'"),
    ],
)
def test_a_bad_transform_is_refused_before_any_work(data, cli, tmp_path, name, message):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", f"data.augment.transform={name}")
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()
