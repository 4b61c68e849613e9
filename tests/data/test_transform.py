import json
import random
import shutil

import numpy as np
import pytest
import torch

import fastood
from fastood.runs.folder import Run
from fastood.runs.resolving import resolved
from tests.support import toy_recipe


def inverted(images):
    return 1 - images


def from_every_generator(images):
    return images * 0 + torch.tensor([torch.rand(()), random.random(), np.random.rand()]).view(3, 1, 1)


def smaller(images):
    return images[..., 1:]


def needing_more(images, strength):
    return images * strength


def with_a_default(images, epoch=1):
    return images * epoch


SEEN = []


def recording(images, epoch, views, labels, targets):
    SEEN.append({"rows": len(images), "epoch": epoch, "views": views, "labels": labels, "targets": targets})
    return images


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


def test_it_gets_the_arguments_that_it_names(data):
    loader = fastood.Loader(
        toy_recipe(data, "method.name=oe", f"data.augment.transform={__name__}:recording")
    )
    batch = next(loader.epoch(3))
    seen, (known, outliers) = SEEN[-1], batch.views.values()
    assert (seen["epoch"], seen["views"]) == (3, batch.views)
    assert seen["targets"].equal(batch.targets)
    assert seen["labels"][known].equal(batch.targets[known].argmax(1))
    assert seen["labels"][outliers].unique().tolist() == [-1]


def test_a_parameter_with_a_default_keeps_it(data):
    torch.testing.assert_close(images_of(data, f"{__name__}:with_a_default"), images_of(data, "null"))


@pytest.mark.parametrize("method", ["oe", "mixoe"])
def test_rows_with_outliers_are_spared_if_outliers_are_not_augmented(data, method):
    settings = "data.mean=0.5", f"method.name={method}", "data.augment.outliers=false"
    plain, changed = (
        next(fastood.Loader(toy_recipe(data, *settings, f"data.augment.transform={name}")).epoch(0))
        for name in ("null", f"{__name__}:inverted")
    )
    known, with_outliers = plain.views.values()
    torch.testing.assert_close(changed.images[known], -plain.images[known])
    torch.testing.assert_close(changed.images[with_outliers], plain.images[with_outliers])


def test_it_can_be_given_the_outliers_all_the_same(data):
    settings = ("data.augment={outliers: false, transform_outliers: true}",)
    changed = images_of(data, f"{__name__}:inverted", *settings)
    torch.testing.assert_close(changed, -images_of(data, "null", *settings))


def test_a_run_of_format_4_goes_on_transforming_its_outliers(data, trained, tmp_path):
    run = Run(shutil.copytree(trained, tmp_path / "run"))
    recipe = toy_recipe(data, f"output={run.folder}", "data.augment={outliers: false, transform: own:noise}")
    run.recipe_file.write_text(recipe.to_yaml().replace("    transform_outliers: false\n", ""))
    record = run.folder / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 4}))
    assert resolved(recipe).data.augment.transform_outliers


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
        (f"{__name__}:needing_more", "needs the argument 'strength'"),
        ("absent:transform", "cannot import 'absent:transform'"),
    ],
)
def test_a_bad_transform_is_refused_before_any_work(data, cli, tmp_path, name, message):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", f"data.augment.transform={name}")
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()
