import numpy as np
import pytest
import torch

import fastood
from tests.support import KNOWN, PATHS, coloured_images, toy_recipe

PLAIN = "data.mean=0", "data.std=1", "eval.batch_size=10"


def joined(batches):
    batches = list(batches)
    return torch.cat([batch.images for batch in batches]), torch.cat([batch.targets for batch in batches])


def test_test_batches_are_the_central_crops_in_order_with_their_classes(data):
    loader = fastood.Loader(toy_recipe(data, *PLAIN))
    pixels, labels = coloured_images(PATHS, [11, 11, 5, 5, 11, 10], 2)
    names = np.array([path[-1] for path in PATHS])[labels]
    images, targets = joined(loader.test())
    expected = torch.from_numpy(pixels[np.isin(names, KNOWN), 1:11, 1:11]).permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(images, expected)
    assert targets.equal(torch.eye(4)[[KNOWN.index(name) for name in names if name in KNOWN]])


def test_novel_sets_have_uniform_targets(data):
    loader = fastood.Loader(toy_recipe(data, *PLAIN))
    assert loader.test_sets == ["id", "L1", "L2", "noise", "dark"]
    assert joined(loader.test("L2"))[1].equal(torch.full((35, 4), 0.25))
    with pytest.raises(fastood.InputError, match="Did you mean 'noise'"):
        loader.test("nois")


def test_ranks_share_out_validation_images_that_no_epoch_has(data):
    recipe = toy_recipe(data, *PLAIN, "data.augment={crop: 12, pad: 0, flip: false}")
    images, targets = joined(fastood.Loader(recipe).validation())
    shares = [joined(fastood.Loader(recipe, rank=rank, world_size=5).validation())[0] for rank in range(5)]
    assert torch.cat(shares).equal(images) and targets.sum(0).tolist() == [6] * 4
    trained = joined(fastood.Loader(recipe).epoch(0))[0]
    assert torch.cdist(images.flatten(1), trained.flatten(1)).min() > 1
    assert list(fastood.Loader(toy_recipe(data, "data.val_fraction=0")).validation()) == []


@pytest.mark.parametrize("source", ["resident", "streamed"])
def test_a_batch_names_its_images_and_unpacks_into_them_and_their_labels(data, source):
    recipe = toy_recipe(data, *PLAIN, "data.augment={crop: 12, pad: 0, flip: false}", f"data.source={source}")
    pixels, classes = coloured_images(PATHS, 30, 1)
    for batch in fastood.Loader(recipe).epoch(0):
        images, labels = batch
        torch.testing.assert_close(images, torch.from_numpy(pixels)[batch.indices].permute(0, 3, 1, 2) / 255)
        assert [KNOWN[label] for label in labels] == [PATHS[each][-1] for each in classes[batch.indices]]


@pytest.mark.parametrize("method", ["inter_mixup", "oe"])
def test_a_batch_with_mixes_or_outliers_unpacks_into_soft_targets(data, method):
    batch = next(fastood.Loader(toy_recipe(data, f"method.name={method}")).epoch(0))
    _, targets = batch
    assert targets is batch.targets
