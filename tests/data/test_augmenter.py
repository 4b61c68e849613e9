"""Batches whose draws have operations."""

import numpy as np
import pytest
import torch
from PIL import Image

import fastood
from fastood.data import augmenter
from fastood.data.augmenter import Augmenter
from fastood.kernels import rows as col
from fastood.kernels.choosing import choose_operations
from tests import oracle
from tests.simulated_gpu import simulated_gpu
from tests.support import PATHS, after_our_operations, coloured_images, random_images, toy_recipe

PIXELS = coloured_images(PATHS, 30, 1)[0], random_images(50, 3)
SHAPE = 10, 10
COLOURS = "data.augment={brightness: 0.3, contrast: 0.3, saturation: 0.3, hue: 0.1, greyscale: 0.2}"
EVERYTHING = "method.name=ternary_mixoe", COLOURS, "data.augment={policy: rand, rotate: 15, erase: 0.5}"


def images_of(data, *settings, **options):
    loader = fastood.Loader(toy_recipe(data, *settings), **options)
    return torch.cat([batch.images for batch in loader.epoch(1)]).cpu()


def by_the_oracle(recipe, rows, operate):
    """Each draw is cropped and given its operations, and only then mixed."""
    made, stage = [], Augmenter(recipe.data, SHAPE)
    for draw in (row[start : start + col.DRAW] for row in rows for start in (col.ANCHOR, col.PARTNER)):
        image = oracle.cropped(draw, PIXELS, SHAPE, recipe.data.interpolation).permute(1, 2, 0).numpy()
        made.append(operate(choose_operations(draw[col.SEED], stage.choices, *SHAPE), image, stage.fill))
        draw[[col.SOURCE, col.INDEX, col.TOP, col.LEFT, col.FLIP, col.WINDOW]] = 0, len(made) - 1, 0, 0, 0, 0
    return oracle.mix(rows, [made], SHAPE, recipe.data.mean, recipe.data.std, 4)


def with_torchvision(operations, image, fill):
    return np.array(oracle.after_operations(Image.fromarray(image), operations, fill))


@pytest.mark.parametrize(
    ("settings", "operate"),
    [
        (
            ("method.name=ternary_mixoe", "data.augment={rotate: 30, greyscale: 0.3, erase: 0.5}"),
            with_torchvision,
        ),
        # A difference of one level can grow in a chain, so these take the operations as they are.
        (EVERYTHING, after_our_operations),
        (
            (
                "method={name: intra_mixup, mix: cut}",
                "data={interpolation: bicubic, augment: {policy: augmix, pad: 0, resized_crop: true}}",
            ),
            after_our_operations,
        ),
        (("data.augment={policy: trivial, reflect: true, quarter_turns: true}",), after_our_operations),
    ],
)
def test_batches_are_the_oracle_s_reading_of_the_plan(data, settings, operate):
    recipe = toy_recipe(data, *settings)
    loader = fastood.Loader(recipe)
    batch = next(loader.epoch(2))
    rows = loader._batches.sampler.plan(2).rows[: len(batch.images)]
    images, targets = by_the_oracle(recipe, rows, operate)
    torch.testing.assert_close(batch.images, images, atol=2e-5, rtol=0)
    torch.testing.assert_close(batch.targets, targets)


def test_each_image_partner_and_outlier_has_its_own_seed(data):
    loader = fastood.Loader(toy_recipe(data, "method.name=mixoe", "data.augment.policy=rand"))
    plan = loader._batches.sampler.plan(0)
    images = len(loader._batches.sampler.labels)
    assert len(np.unique(plan.draws[..., col.SEED])) == 2 * images


def test_a_streamed_set_gives_the_same_batches_however_it_is_chunked(data, monkeypatch):
    resident = images_of(data, *EVERYTHING, "data.source=resident")
    monkeypatch.setattr(augmenter, "CHUNK_BYTES", 1000)
    monkeypatch.setattr("fastood.data.reading_ahead.own_cores", lambda: 5)
    assert images_of(data, *EVERYTHING, "data.source=streamed").equal(resident)


@pytest.mark.cpu
@pytest.mark.parametrize("source", ["resident", "streamed"])
def test_a_gpu_is_given_the_same_batches(data, source):
    expected = images_of(data, *EVERYTHING)
    with simulated_gpu():
        assert images_of(data, *EVERYTHING, f"data.source={source}", device="cuda").equal(expected)


@pytest.mark.cuda
def test_a_real_gpu_is_given_the_same_batches(data):
    torch.testing.assert_close(images_of(data, *EVERYTHING, device="cuda"), images_of(data, *EVERYTHING))


def test_ranks_share_the_batch_of_one_process(data):
    recipe = toy_recipe(data, "method.name=intra_mixup", "data.augment.policy=augmix")
    shares = [next(fastood.Loader(recipe, rank=rank, world_size=3).epoch(0)).images for rank in range(3)]
    assert torch.cat(shares).equal(next(fastood.Loader(recipe).epoch(0)).images)


def test_an_epoch_goes_on_from_any_step(data):
    batches = fastood.Loader(toy_recipe(data, *EVERYTHING))._batches
    assert next(batches.epoch(1, 3)).images.equal(list(batches.epoch(1))[3].images)


def test_outliers_that_are_not_augmented_have_no_operations(data):
    settings = "method.name=oe", "data.augment.outliers=false"
    plain, changed = (
        next(fastood.Loader(toy_recipe(data, *settings, *more)).epoch(0)) for more in ((), EVERYTHING[1:])
    )
    _, outliers = plain.views.values()
    assert changed.images[outliers].equal(plain.images[outliers])


def test_what_is_erased_is_zero_once_normalised(data):
    images = images_of(
        data, "data.augment.erase=1", "data.mean=[0.2, 0.6, 0.8]", "data.augment.brightness=0.5"
    )
    assert images.abs().amax(1).flatten(1).amin(1).max() < 1e-5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("{policy: trivial, magnitude: 5}", "applies only to data.augment.policy=rand"),
        ("{severity: 5}", "applies only to data.augment.policy=augmix"),
        ("{policy: rand, magnitude: 31}", "data.augment.magnitude"),
        ("{hue: 0.6}", "data.augment.hue"),
        ("{erase: 1.5}", "data.augment.erase"),
    ],
)
def test_a_bad_setting_is_refused(data, setting, message):
    with pytest.raises(fastood.InputError, match=message):
        toy_recipe(data, f"data.augment={setting}")
