"""Images of any size: resized crops, turns, and evaluation's resize."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import transforms

import fastood
from fastood.data import draws
from fastood.kernels import rows as col
from fastood.methods.registry import METHODS
from tests import oracle
from tests.data.test_batches import DEVICES
from tests.support import LEVELS, PATHS, random_images, shaped_images, toy_recipe, write_images

KNOWN, OUTLIERS = shaped_images(60, 1), shaped_images(20, 2, 5, 90)
PLAIN = "data.mean=0", "data.std=1", "data.augment={pad: 0, flip: false}"


@pytest.fixture(scope="module")
def shaped(tmp_path_factory):
    """The overrides that put files of mixed shapes in the toy recipe."""
    folder = tmp_path_factory.mktemp("shaped")
    train = write_images(folder / "train.beton", KNOWN, np.arange(60) % 6, PATHS, LEVELS, fit="keep")
    outliers = write_images(folder / "outliers.beton", OUTLIERS, fit="keep")
    return (
        f"data.train={train}",
        f"data.outliers={outliers}",
        f"data.ood.shaped={outliers}",
        "data.keep_copies=true",
    )


def levels(batches):
    return (255 * torch.cat([batch.images for batch in batches])).round().byte().permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("source", [pytest.param("resident", marks=pytest.mark.slow), "streamed"])
@pytest.mark.parametrize("method", METHODS)
def test_batches_of_resized_crops_are_the_oracle_s(data, shaped, method, source, device):
    augment = "data.augment={pad: 0, resized_crop: true, vertical_flip: true, quarter_turns: true}"
    recipe = toy_recipe(data, *shaped, augment, f"method.name={method}", f"data.source={source}")
    loader = fastood.Loader(recipe, device)
    rows, images = loader._batches.sampler.plan(1).rows, torch.cat([each.images for each in loader.epoch(1)])
    expected = oracle.mix(rows, (KNOWN, OUTLIERS), (10, 10), recipe.data.mean, recipe.data.std, 4)[0]
    assert rows[:, col.WINDOW].all() and rows[:, col.PARTNER + col.WINDOW].all()
    torch.testing.assert_close(images.cpu(), expected, atol=2e-5 if device == "cpu" else 0.04, rtol=0)


def test_ranks_share_out_the_same_crops(data, shaped):
    recipe = toy_recipe(data, *shaped, *PLAIN, "data.augment.resized_crop={scale: [0.3, 1]}")
    halves = [fastood.Loader(recipe, rank=rank, world_size=2).epoch(0) for rank in range(2)]
    joined = [batch for pair in zip(*halves, strict=True) for batch in pair]
    assert np.array_equal(levels(joined), levels(fastood.Loader(recipe).epoch(0)))


@pytest.mark.parametrize(
    ("shape", "scale", "ratio"),
    [
        ((256, 341), (0.08, 1), (0.75, 4 / 3)),
        ((40, 900), (0.08, 1), (0.75, 4 / 3)),
        ((300, 90), (0.9, 1), (1, 2)),
    ],
)
def test_the_windows_have_torchvision_s_distribution(shape, scale, ratio):
    torch.manual_seed(0)
    picture, rows = Image.new("1", shape[::-1]), np.zeros((1500, col.DRAW), np.int32)
    theirs = np.array([transforms.RandomResizedCrop.get_params(picture, scale, ratio) for _ in range(1500)])
    scale, ratio = (tuple(map(float, each)) for each in (scale, ratio))
    draws.draw_resized_crops(
        np.random.default_rng(0), np.array([shape], np.int32), scale, ratio, (8, 8), rows
    )
    ours = np.column_stack(
        [*divmod(rows[:, col.WINDOW_CORNER], col.PAIR), *divmod(rows[:, col.WINDOW], col.PAIR)]
    )
    for one, other in zip(*(np.c_[each, each[:, 2] / each[:, 3]].T for each in (ours, theirs)), strict=True):
        assert stats.ks_2samp(one, other, method="asymp").pvalue > 0.001


def reflected_crop(top, left, image):
    return np.pad(image, [(1, 1), (1, 1), (0, 0)], "reflect")[top : top + 12, left : left + 12]


@pytest.mark.parametrize(
    ("augment", "changes"),
    [
        ("{quarter_turns: true}", [lambda image, k=k: np.rot90(image, k) for k in range(4)]),
        ("{vertical_flip: true}", [np.array, np.flipud]),
        ("{pad: 1, reflect: true}", [partial(reflected_crop, *corner) for corner in np.ndindex(3, 3)]),
    ],
)
@pytest.mark.slow
def test_turns_vertical_flips_and_reflected_crops_are_even(data, tmp_path, augment, changes):
    (image,) = random_images(1)
    path = write_images(tmp_path / "same.beton", [image] * 600, np.arange(600) % 6, PATHS, LEVELS)
    recipe = toy_recipe(data, f"data.train={path}", *PLAIN, "data.augment.crop=12", f"data.augment={augment}")
    seen = levels(fastood.Loader(recipe).epoch(0))
    counts = [sum(np.array_equal(each, change(image)) for each in seen) for change in changes]
    assert sum(counts) == len(seen) and stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(("resize", "crop"), [(13, 10), (24, 21), (7, 7), (None, 10), (None, 15)])
def test_evaluation_is_torchvision_s_on_pillow_images(data, shaped, resize, crop):
    recipe = toy_recipe(data, *shaped, *PLAIN, f"data.resize={resize or 'null'}", f"data.augment.crop={crop}")
    sides = [resize or max(crop, min(each.shape[:2])) for each in OUTLIERS]  # None is left under the crop.
    resized = (
        transforms.Resize(side)(Image.fromarray(each)) for side, each in zip(sides, OUTLIERS, strict=True)
    )
    expected = np.stack([transforms.CenterCrop(crop)(each) for each in resized])
    assert np.array_equal(levels(fastood.Loader(recipe).test("shaped")), expected)


def test_bicubic_evaluation_is_torchvision_s_too(data, shaped):
    recipe = toy_recipe(data, *shaped, *PLAIN, "data={resize: 13, interpolation: bicubic}")
    resize = transforms.Resize(13, transforms.InterpolationMode.BICUBIC)
    expected = np.stack([transforms.CenterCrop(10)(resize(Image.fromarray(each))) for each in OUTLIERS])
    assert np.array_equal(levels(fastood.Loader(recipe).test("shaped")), expected)


@pytest.mark.parametrize(
    ("fit", "size", "resize"),
    [
        ("keep", 14, 12),
        ("keep", 14, "13, interpolation: bicubic, augment: {test_crop: 12}"),
        pytest.param("keep", None, "null", marks=pytest.mark.slow),
        pytest.param("keep", 14, "null", marks=pytest.mark.slow),
        pytest.param("keep", None, 11, marks=pytest.mark.slow),
        pytest.param("stretch", 12, "null", marks=pytest.mark.slow),
        pytest.param("stretch", None, 11, marks=pytest.mark.slow),
    ],
)
def test_the_detector_sees_a_file_as_evaluation_does(data, tmp_path, fit, size, resize):
    known = KNOWN if size or fit == "keep" else random_images(60)
    train = write_images(
        tmp_path / "train.beton", known, np.arange(60) % 6, PATHS, LEVELS, fit=fit, size=size
    )
    # Without data.resize, a set that was converted in another way is brought to the training set's.
    other = write_images(
        tmp_path / "other.beton", OUTLIERS, fit="keep", size=None if resize == "null" else size
    )
    settings = (
        f"data.train={train}",
        f"data.ood.other={other}",
        f"data={{resize: {resize}}}",
        "optim.epochs=1",
    )
    fastood.fit(toy_recipe(data, *settings, f"output={tmp_path}/run", "detector.score=energy"))
    for at, image in enumerate(OUTLIERS):
        Image.fromarray(image).save(tmp_path / f"{at}.png")
    found = fastood.Detector.load(tmp_path / "run").predict([tmp_path / f"{at}.png" for at in range(20)])
    table, tolerance = np.load(tmp_path / "run/scores.npz"), 2e-2 if torch.cuda.is_available() else 1e-5
    assert [each["score"] for each in found] == pytest.approx(
        table["energy"][table["set"] == "other"], abs=tolerance
    )


@pytest.mark.parametrize(
    ("stored", "other", "augment", "side"),
    [
        (16, 8, "{crop: 12}", 16),  # Not padded.
        (20, 14, "{crop: 12}", 20),  # Not at another scale.
        (32, 32, "{crop: 14, resized_crop: true}", 16),  # Not a small centre of what training sees whole.
        (10, 10, "{crop: 14, resized_crop: true}", 16),  # Not refused, since a resized crop enlarges.
    ],
)
def test_a_set_of_any_size_is_seen_at_the_training_images_scale(data, tmp_path, stored, other, augment, side):
    known, labels = random_images(60, 1, 40, 50), np.arange(60) % 6
    train = write_images(tmp_path / "train.beton", known, labels, PATHS, LEVELS, fit="keep", size=stored)
    images = random_images(5, 2, other, other + 3)
    files = (
        f"data.train={train}",
        f"data.ood.other={write_images(tmp_path / 'other.beton', images, fit='keep')}",
    )
    recipe = toy_recipe(data, *files, *PLAIN, f"data.augment={augment}")
    theirs = transforms.Compose([transforms.Resize(side), transforms.CenterCrop(recipe.data.augment.crop)])
    expected = np.stack([theirs(Image.fromarray(each)) for each in images])
    assert np.array_equal(levels(fastood.Loader(recipe).test("other")), expected)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.augment.crop=null", "holds images of several sizes. Set data.augment.crop"),
        ("data.augment.crop=99", "enlarge them with data.resize"),
        ("data.augment={pad: 5, reflect: true}", "a pad of under half the input's side, 10"),
        ("data.resize=5", "data.resize is only 5"),
        ("data.augment.resized_crop=true", "data.augment.pad does not apply"),
        ("data.augment.resized_crop.scale=[1, 0.5]", "the lower end first"),
        ("data.augment.resized_crop.scale=[8, 100]", "less than or equal to 1"),
        ("data.augment.resized_crop.scale=[0.5]", "should be two numbers"),
        ("data.augment.resized_crop.scales=[0.5, 1]", "Did you mean 'scale'?"),
    ],
)
def test_a_bad_setting_is_named(data, shaped, cli, tmp_path, override, message):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", *shaped, override)
    assert outcome.status == 2 and message in outcome.err
