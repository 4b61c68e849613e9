"""The photographs of one object, and their near copies, stay on one side."""

import numpy as np
import pytest
from PIL import ImageOps

from fastood import Recipe
from fastood.data.setting_aside import set_groups_aside
from fastood.data.shortcomings import data_warnings
from fastood.data.splits import Splits
from tests.images.test_near_copies import scenes
from tests.workflows.test_predict import save_all


def test_groups_of_any_size_stay_whole_and_every_class_keeps_most_of_its_images():
    random, shares = np.random.default_rng(0), []
    for _ in range(200):
        groups = np.repeat(np.arange(40), random.integers(1, 8, 40))
        labels = np.where(random.random(len(groups)) < 0.1, random.integers(3, size=len(groups)), groups % 3)
        classes = [np.flatnonzero(labels == label) for label in range(3)]
        aside = set_groups_aside(classes, np.searchsorted(groups, groups), 0.2, random)
        assert not set(groups[aside]) & set(groups[~aside])
        assert all(0 < aside[members].mean() <= 0.5 for members in classes)
        shares.append(aside.mean())
    assert np.mean(shares) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("grouped", [False, True])
def test_near_copies_beside_a_test_file_are_kept_together_or_warned_of(cli, tmp_path, grouped):
    for seed, name in enumerate("ab"):
        images = [np.array(each) for scene in scenes(20, seed) for each in (scene, ImageOps.mirror(scene))]
        save_all(tmp_path / "train" / name, images)
        save_all(tmp_path / "test" / name, map(np.array, scenes(3, seed + 2)))
    for name in ("train", "test"):
        cli("convert", "folder", tmp_path / name, tmp_path / f"{name}.beton", *["--group-copies"] * grouped)
    data = {"root": tmp_path, "train": "train.beton", "test": "test.beton", "val_fraction": 0.2}
    splits = Splits(Recipe(output="unused", data=data).data, 0)
    parted = set(splits.validation.indices // 2) & set(splits.train.indices // 2)
    warned = any("--group-copies" in each for each in data_warnings(splits, False))
    assert len(splits.validation) == 16 and bool(parted) == warned != grouped
