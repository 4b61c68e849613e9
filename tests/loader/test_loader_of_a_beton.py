import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from torchvision.transforms.v2.functional import center_crop

import fastood
from tests.simulated_gpu import simulated_gpu
from tests.support import random_images, shaped_images, toy_recipe, write_images

COUNT = 21
PIXELS = random_images(COUNT)
PIXELS[7] = PIXELS[2]  # A copy is an image like any other.
LABELS = np.arange(COUNT) % 3
CLASSES = [("a",), ("b",), ("c",)]
AUGMENTED = {"batch_size": 4, "augment": {"pad": 2, "flip": True, "policy": "rand"}, "method": "inter_mixup"}


@pytest.fixture(scope="module")
def beton(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("own") / "train.beton", PIXELS, LABELS, CLASSES)


def indices_of(batches):
    return [index for batch in batches for index in batch.indices.tolist()]


def images_of(batches):
    return torch.cat([images for images, _ in batches])


@pytest.mark.parametrize("source", ["resident", "streamed"])
def test_kept_batches_hold_every_image_once_with_its_label(beton, source):
    loader = fastood.Loader(str(beton), batch_size=4, mean=np.full(3, 0.5), std=0.25, source=source)
    batches = list(loader)
    list(loader)
    order = np.argsort(indices_of(batches))
    expected = (torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    torch.testing.assert_close(images_of(batches)[order], expected)
    torch.testing.assert_close(torch.cat([labels for _, labels in batches])[order], torch.from_numpy(LABELS))


@pytest.mark.parametrize(
    ("keywords", "sizes"),
    [
        ({"batch_size": 10}, [10, 10, 1]),
        ({"batch_size": 10, "drop_last": True}, [10, 10]),
        ({"batch_size": 1}, [1] * COUNT),
        ({"batch_size": 256}, [COUNT]),
    ],
)
def test_batches_have_the_sizes_that_a_data_loader_gives(beton, keywords, sizes):
    loader = fastood.Loader(beton, **keywords)
    assert [len(images) for images, _ in loader] == sizes
    assert len(loader) == len(sizes)


@pytest.mark.parametrize("world_size", [2, 4, 5])
def test_ranks_have_as_many_batches_and_share_all_images(beton, world_size):
    ranks = [fastood.Loader(beton, batch_size=2, rank=at, world_size=world_size) for at in range(world_size)]
    steps = list(zip(*ranks, strict=True))
    assert sorted(indices_of(batch for step in steps for batch in step)) == list(range(COUNT))
    assert min(len(batch.images) for step in steps for batch in step) > 0


def test_each_pass_is_the_next_epoch_even_after_a_break(beton):
    loader = fastood.Loader(beton, batch_size=4)
    first = indices_of(loader)
    next(iter(loader))
    iter(loader)  # An iterator that is never used takes no epoch.
    assert [first, indices_of(loader)] == [indices_of(loader.epoch(0)), indices_of(loader.epoch(2))]


def test_set_epoch_gives_an_epoch_again_from_its_start(beton):
    loader = fastood.Loader(beton, batch_size=4)
    for _ in range(2):
        loader.set_epoch(3)
        assert indices_of(islice(loader, 2)) == indices_of(loader.epoch(3))[:8]


@pytest.mark.parametrize("source", ["resident", "streamed"])
@pytest.mark.parametrize("steps", [0, 2, 6])
def test_a_restored_loader_goes_on_with_the_next_batch(beton, source, steps):
    stopped, restored = (fastood.Loader(beton, source=source, **AUGMENTED) for _ in range(2))
    list(stopped)
    list(islice(stopped, steps))
    restored.load_state_dict(stopped.state_dict())
    expected = list(stopped.epoch(1))[steps:] or stopped.epoch(2)
    assert torch.equal(images_of(restored), images_of(expected))


@pytest.mark.parametrize("steps", [2, 6])
def test_naming_the_restored_epoch_gives_what_is_left_of_it(beton, steps):
    stopped, restored = (fastood.Loader(beton, batch_size=4) for _ in range(2))
    seen = indices_of(islice(stopped, steps))
    restored.load_state_dict(stopped.state_dict())
    restored.set_epoch(0)
    assert seen + indices_of(restored) == indices_of(stopped.epoch(0))


def test_a_state_from_within_an_epoch_of_other_batches_is_refused(beton):
    stopped = fastood.Loader(beton, batch_size=4)
    next(iter(stopped))
    with pytest.raises(fastood.InputError, match="images_per_step was 4 and is now 5"):
        fastood.Loader(beton, batch_size=5).load_state_dict(stopped.state_dict())


def test_a_pickled_loader_goes_on_without_carrying_its_images(beton):
    loader = fastood.Loader(beton, source="streamed", **AUGMENTED)
    list(loader)
    content = pickle.dumps(loader)
    assert len(content) < PIXELS.nbytes
    assert torch.equal(images_of(pickle.loads(content)), images_of(loader))


@pytest.mark.cpu
def test_a_whole_batch_lies_on_the_loader_s_device(beton):
    with simulated_gpu():
        batch = next(iter(fastood.Loader(beton, "cuda")))
        assert {tensor.device.type for tensor in (*batch, batch.targets, batch.indices)} == {"cuda"}


def test_in_order_a_crop_alone_is_central(beton):
    loader = fastood.Loader(beton, shuffle=False, mean=0, std=1, augment={"crop": 8})
    expected = center_crop(torch.from_numpy(PIXELS).permute(0, 3, 1, 2), [8, 8]) / 255
    torch.testing.assert_close(images_of(loader), expected)


def test_images_of_several_shapes_come_as_squares_of_their_stored_size(tmp_path):
    path = write_images(tmp_path / "a.beton", shaped_images(5), fit="keep", size=16)
    assert images_of(fastood.Loader(path)).shape == (5, 3, 16, 16)


def test_keywords_give_the_batches_of_the_same_recipe(data):
    files = {"train": data / "train.beton", "test": data / "test.beton", "outliers": data / "outliers.beton"}
    augment = {"crop": 10, "resized_crop": True, "flip": True, "policy": "rand", "erase": 0.25}
    keywords = {"resize": 16, "interpolation": "bicubic", "augment": augment}
    method = {"name": "ternary_mixoe", "mix": "linear"}
    shares = {"val_fraction": 0, "outlier_val_fraction": 0}
    recipe = fastood.Recipe(
        output="unused", seed=3, data=files | keywords | shares, method=method, optim={"batch_size": 32}
    )
    loader = fastood.Loader(
        files["train"], batch_size=32, seed=3, method=method, outliers=files["outliers"], **keywords
    )
    for ours, theirs in zip(loader, fastood.Loader(recipe), strict=True):
        torch.testing.assert_close(tuple(ours), (theirs.images, theirs.targets), rtol=0, atol=0)


def test_an_input_grows_over_the_given_epochs(beton):
    loader = fastood.Loader(beton, augment={"first_crop": 8}, epochs=2)
    assert [images_of(loader).shape[-1] for _ in range(3)] == [8, 12, 12]


def test_an_input_grows_over_a_recipe_s_epochs(data):
    loader = fastood.Loader(toy_recipe(data, "data.augment.first_crop=6", "optim.epochs=2"))
    assert [images_of(loader).shape[-1] for _ in range(2)] == [6, 10]


def test_a_recipe_may_be_given_by_its_path(data):
    by_path = fastood.Loader(data / "recipe.yaml")
    assert torch.equal(images_of(by_path), images_of(fastood.Loader(toy_recipe(data)).epoch(0)))


@pytest.mark.parametrize(("labels", "classes"), [([-1] * 4, []), ([2, -1, 0, -1], CLASSES)])
def test_an_image_without_a_class_has_the_label_minus_one(tmp_path, labels, classes):
    loader = fastood.Loader(write_images(tmp_path / "a.beton", PIXELS[:4], labels, classes), shuffle=False)
    assert next(iter(loader))[1].tolist() == labels
    assert loader.classes == [name for (name,) in classes]


def test_unlabelled_images_are_not_mixed(tmp_path):
    with pytest.raises(fastood.InputError, match="has 4 images without one"):
        fastood.Loader(write_images(tmp_path / "a.beton", PIXELS[:4]), method="intra_mixup")


def test_given_classes_number_the_labels(beton):
    loader = fastood.Loader(beton, shuffle=False, classes=["c", "new", "a", "b"])
    assert next(iter(loader))[1][:3].tolist() == [2, 3, 0]


def test_no_copies_are_searched_for(beton, monkeypatch):
    monkeypatch.setattr("fastood.data.copies.stored_thumbnails", None)
    loader = fastood.Loader(beton, method="oe", outliers=beton)
    assert len([*loader, *loader.test()]) == 2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"batch_size": 0}, "^batch_size is 0, but should be a whole number of 1 or more"),
        ({"batch_size": 22, "drop_last": True}, "drop_last leaves no batch of 22"),
        ({"augment": {"flipp": True}}, "^Unknown key 'augment.flipp'. Did you mean 'flip'"),
        ({"augment": {"crop": 99}}, "^augment.crop is 99"),
        ({"augment": {"first_crop": 8}}, "Give its epochs too"),
        ({"epochs": 0}, "^epochs is 0"),
        ({"std": 0}, "^std"),
        ({"source": "disk"}, "^source is 'disk'"),
        ({"method": "intra_mixp"}, "Did you mean 'intra_mixup'"),
        ({"method": "oe"}, "Set outliers to a beton"),
        ({"classes": ["a", "b"]}, "has images of 'c'"),
        ({"rank": 2, "world_size": 2}, "^rank is 2"),
        ({"world_size": 2}, "Give rank too"),
        ({"rank": 0, "world_size": 22}, "each of 22 processes needs one"),
        ({"device": "gpu"}, "There is no device 'gpu'"),
    ],
)
def test_a_wrong_keyword_is_refused_at_once(beton, keywords, message):
    with pytest.raises(fastood.InputError, match=message):
        fastood.Loader(beton, **keywords)


@pytest.mark.parametrize(
    ("source", "message"),
    [("gone.beton", "does not exist"), (".", "is a folder"), (PIXELS, "fastood.convert")],
)
def test_what_is_no_beton_is_refused(source, message):
    with pytest.raises(fastood.InputError, match=message):
        fastood.Loader(source)


def test_a_recipe_takes_no_keyword_that_it_has_itself(data):
    with pytest.raises(fastood.InputError, match="batch_size applies only to a beton"):
        fastood.Loader(toy_recipe(data), batch_size=4)


@pytest.mark.parametrize(
    "augment", [{"test_crop": 8}, {"crop": 6, "test_crop": 8}, {"crop": 8, "outliers": False}]
)
def test_a_loader_in_order_takes_the_central_test_crop(beton, augment):
    loader = fastood.Loader(beton, shuffle=False, mean=0, std=1, augment=augment)
    torch.testing.assert_close(
        images_of(loader), center_crop(torch.from_numpy(PIXELS).permute(0, 3, 1, 2), 8) / 255
    )


def test_it_answers_what_loops_ask_of_a_data_loader(beton):
    loader = fastood.Loader(beton, batch_size=4)
    assert (len(loader.dataset), loader.batch_size, len(next(iter(loader)))) == (COUNT, 4, 2)


def test_a_look_at_another_pass_does_not_move_the_place(beton):
    loader = fastood.Loader(beton, batch_size=4)
    running = iter(loader)
    next(running), next(iter(loader)), next(running)
    assert [loader.state_dict()[key] for key in ("epoch", "step")] == [0, 2]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"augment": {"magnitude": 9}}, "applies only to augment.policy=rand"),
        ({"augment": {"transform": print}}, "a function's name"),
        ({"method": "mixup"}, "'inter_mixup'"),
        ({"classes": 5}, "should be a list"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(beton, keywords, words):
    with pytest.raises(fastood.InputError, match=words):
        fastood.Loader(beton, **keywords)


def test_outliers_without_a_method_for_them_are_refused(beton, data):
    with pytest.raises(fastood.InputError, match="need a method"):
        fastood.Loader(beton, outliers=data / "outliers.beton")


def test_a_test_crop_does_not_choose_the_scale(tmp_path):
    file = write_images(tmp_path / "shaped.beton", shaped_images(20), fit="keep")
    with pytest.raises(fastood.InputError, match="Set resize"):
        fastood.Loader(file, augment={"crop": 16, "test_crop": 10})


def test_a_name_of_digits_is_not_taken_for_a_position(tmp_path):
    class Digits(list):
        classes = ["1", "2", "3"]

    fastood.convert(Digits(zip(PIXELS[:2], "12", strict=True)), tmp_path / "digits.beton")
    assert next(iter(fastood.Loader(tmp_path / "digits.beton", shuffle=False))).labels.tolist() == [0, 1]


def test_a_label_below_minus_one_is_refused(tmp_path):
    with pytest.raises(fastood.InputError, match="write -1 for no class"):
        fastood.convert(PIXELS[:3], tmp_path / "set.beton", labels=[0, -100, 1])
