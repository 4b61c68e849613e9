"""Several files of outliers are held to one file of the same images."""

import shutil

import numpy as np
import pytest
import torch

import fastood
from fastood.runs.splitting import splits_of
from tests.support import random_images, shaped_images, toy_recipe, write_images

POOL = "data.outliers=[first.beton, second.beton]"


@pytest.fixture
def folder(data, tmp_path):
    """The toy data, with outliers of several sizes in two files, and all of them in `both.beton`."""
    shutil.copytree(data, tmp_path, dirs_exist_ok=True)
    images = [*random_images(20, 7), *shaped_images(25, least=12)]
    images[30] = images[3]
    for name, own in (("first", images[:20]), ("second", images[20:]), ("both", images)):
        write_images(tmp_path / f"{name}.beton", own, fit="keep")
    return tmp_path


def recipe_in(folder, *overrides):
    return toy_recipe(folder, f"data.root={folder}", f"output={folder}/run", "method.name=oe", *overrides)


@pytest.mark.parametrize("source", ["resident", "streamed"])
def test_a_pool_gives_the_batches_of_one_file(folder, source):
    pooled = fastood.Loader(recipe_in(folder, POOL, f"data.source={source}"))
    single = fastood.Loader(recipe_in(folder, "data.outliers=both.beton"))
    for ours, theirs in zip(pooled.epoch(1), single.epoch(1), strict=True):
        assert torch.equal(ours.images, theirs.images)


def test_copies_in_two_files_are_reserved_together(folder):
    for seed in range(6):
        recipe = recipe_in(folder, POOL, "data.outlier_val_fraction=0.5", f"seed={seed}")
        reserved = splits_of(recipe).assignment.reserved
        assert reserved[3] == reserved[30]


def test_a_test_image_that_is_in_the_second_file_is_left_out(folder):
    write_images(folder / "second.beton", random_images(23, 4)[:5])
    (noise,) = splits_of(recipe_in(folder, POOL)).test_sets["noise"]
    assert np.array_equal(noise.indices, np.arange(5, 23))


def test_a_list_of_one_file_is_that_file(folder):
    assert recipe_in(folder, "data.outliers=[first.beton]") == recipe_in(folder, "data.outliers=first.beton")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.outliers=[first.beton, ./first.beton]", "data.outliers names one file twice"),
        ("data.outliers=[first.beton, third.beton]", "data.outliers: .*third.beton does not exist"),
        ("data.outliers=[[first.beton]]", "data.outliers: .* should be a path, or a list of paths"),
        ("detector.calibration=second.beton", "detector.calibration is the same file as data.outliers"),
    ],
)
def test_a_faulty_pool_is_refused(folder, override, message):
    with pytest.raises(fastood.InputError, match=message):
        splits_of(recipe_in(folder, POOL, override))


def test_a_run_knows_its_pool_after_a_move_and_refuses_another(folder, cli):
    fastood.fit(recipe_in(folder, POOL, "optim.epochs=1"))
    moved = folder / "moved"
    moved.mkdir()
    for file in folder.glob("*.beton"):
        file.rename(moved / file.name)
    assert cli("eval", folder / "run", f"data.root={moved}").status == 0
    assert cli("report", folder / "run").status == 0
    write_images(moved / "second.beton", random_images(25, 9))
    assert "data.outliers is not the file" in cli("eval", folder / "run", f"data.root={moved}").err


def test_a_sweep_takes_a_pool_as_one_value_and_names_its_missing_file(folder, cli):
    pool = "data.outliers=[first.beton,third.beton]"
    outcome = cli("sweep", folder / "recipe.yaml", f"data.root={folder}", f"output={folder}/study", pool)
    assert f"do not exist:\n  data.outliers: {folder}/third.beton\n" in outcome.err
