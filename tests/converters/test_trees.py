"""Folders that are not what they seem, and images that a square would cut."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from fastood.converters.folder import folder_images
from fastood.system.errors import InputError
from tests.converters.support import put, put_images
from tests.support import pixels_of, random_images, save_all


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
        ("train_images test_images", "train_images"),
        ("train/a train/b holdout/a holdout/b", "train"),
        ("nut/train/good nut/test/good nut/test/bent pill/train/good pill/test/cracked", "nut/train"),
        ("archive/a archive/b", "archive"),
    ],
)
def test_splits_and_wrappers_are_not_taken_for_classes(tmp_path, folders, advised):
    with pytest.raises(InputError, match=f"{tmp_path / advised}\n"):
        folder_images(tree(tmp_path, folders))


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
    assert len(folder_images(tree(tmp_path, folders)).paths) == 2
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("names", [("Healthy", "healthy"), ("leaf mould", "Leaf_Mould"), ("a-b", "a b")])
def test_two_spellings_of_a_class_are_refused(refusal, tmp_path, names):
    put_images(tmp_path / "in", [f"{name}/0.png" for name in names])
    assert "give them one name" in refusal("folder", tmp_path / "in")


@pytest.mark.parametrize("folders", ["Cardigan cardigan", "good/day good/night bad/day bad/night"])
def test_a_hierarchy_table_confirms_the_classes(converted, tmp_path, folders):
    classes = sorted({folder.partition("/")[0] for folder in folders.split()})
    table = put(tmp_path / "classes.csv", "\n".join(["class", *classes]))
    beton = converted("folder", tree(tmp_path / "in", folders), "--hierarchy", table)
    assert list(beton.catalog.classes) == classes


def test_a_run_that_resumes_keeps_its_classes(tmp_path):
    assert len(folder_images(tree(tmp_path, "Healthy healthy ground_truth"), strict=False).paths) == 3


@pytest.mark.parametrize(
    "names",
    [
        "nut/train/good/0.png nut/ground_truth/bent/0_mask.png",
        "covid/images/0.png covid/masks/0.png normal/images/0.png normal/masks/0.png",
        "images/0.png masks/0.png",
        "benign/0.png benign/0_mask.png",
    ],
)
def test_masks_are_not_taken_for_images(refusal, tmp_path, names):
    assert "holds masks" in refusal("folder", put_images(tmp_path / "in", names.split()))


def test_photographs_of_masks_are_images(converted, tmp_path):
    source = put_images(tmp_path / "in", ["masks/0_mask.png", "gloves/0.png"])
    assert converted("folder", source).catalog.classes == ("gloves", "masks")


def test_an_empty_folder_is_no_class(converted, tmp_path):
    (tree(tmp_path / "in", "cat dog") / "fox").mkdir()
    assert converted("folder", tmp_path / "in").catalog.classes == ("cat", "dog")


def test_a_wide_image_is_padded_whole_or_its_cropping_is_noted(cli, tmp_path):
    (wide,) = random_images(1, 0, 20, 80)
    command = "convert", "folder", save_all(tmp_path / "wide", [wide]), tmp_path / "out.beton", "--size", 16
    assert "pass --fit whole" in cli(*command, "--fit", "crop").err
    assert "Warning" not in cli(*command, "--fit", "whole").err
    expected = ImageOps.pad(Image.fromarray(wide), (16, 16), Image.BILINEAR)
    assert np.array_equal(pixels_of(tmp_path / "out.beton")[0], expected)
