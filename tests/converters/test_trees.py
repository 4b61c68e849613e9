"""Folders that are not what they seem, and images that a square would cut."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from fastood.converters.folder import folder_images
from fastood.system.errors import InputError
from tests.beton.test_reader import pixels_of
from tests.support import random_images
from tests.workflows.test_predict import save_all


def tree(root, folders):
    for seed, folder in enumerate(folders.split()):
        save_all(root / folder, random_images(1, seed))
    return root


@pytest.mark.parametrize(
    ("folders", "advised"),
    [
        ("training_set/cats training_set/dogs test_set/cats test_set/dogs", "training_set"),
        ("lernen/a lernen/b lernen/c pruefen/a pruefen/b pruefen/c", "lernen"),
        ("TrainSet/good TestSet/good", "TrainSet"),
        ("seg_test/seg_test/0 seg_test/seg_test/1 seg_train/seg_train/0 seg_train/seg_train/1", "seg_train"),
        ("train/a train/b test", "train"),
        ("archive/a archive/b", "archive"),
    ],
)
def test_splits_and_wrappers_are_not_taken_for_classes(tmp_path, folders, advised):
    with pytest.raises(InputError, match=f"{tmp_path / advised}\n"):
        folder_images(tree(tmp_path, folders), strict=True)


@pytest.mark.parametrize(
    "folders",
    [
        "bus train",
        "valve/2024-05-01 valve/2024-05-02 strain/2024-05-01 strain/2024-05-02",
        "cat/images dog/images",
        "cat/train cat/test dog/train dog/test",
        "good/cam1 good/cam2 bad/cam1 bad/cam2",
        "cat/siamese cat/tabby dog/pug dog/collie",
    ],
)
def test_classes_may_have_folders_of_their_own(tmp_path, capsys, folders):
    assert len(folder_images(tree(tmp_path, folders), strict=True).paths) == 2
    assert capsys.readouterr().err == ""


def test_two_folders_that_share_two_may_be_either(tmp_path, capsys):
    assert len(folder_images(tree(tmp_path, "good/day good/night bad/day bad/night"), strict=True).paths) == 2
    assert "look like splits" in capsys.readouterr().err


def test_two_spellings_and_an_empty_class_get_a_note(tmp_path, capsys):
    (tree(tmp_path, "Leaf_Mould leaf_mould") / "rust").mkdir()
    assert len(folder_images(tmp_path).paths) == 2
    notes = capsys.readouterr().err
    assert "'Leaf_Mould', 'leaf_mould' count as different" in notes and "no images are in 'rust'" in notes


def test_a_wide_image_is_padded_whole_or_its_cropping_is_noted(cli, tmp_path):
    (wide,) = random_images(1, 0, 20, 80)
    command = "convert", "folder", save_all(tmp_path / "wide", [wide]), tmp_path / "out.beton", "--size", 16
    assert "pass --fit whole" in cli(*command, "--fit", "crop").err
    assert "Warning" not in cli(*command, "--fit", "whole").err
    expected = ImageOps.pad(Image.fromarray(wide), (16, 16), Image.BILINEAR)
    assert np.array_equal(pixels_of(tmp_path / "out.beton")[0], expected)
