"""`fastood convert groceries`, on a generated download."""

import shutil

import numpy as np
import pytest
from PIL import Image

from fastood.beton.reader import Beton
from tests import source_layouts as layouts
from tests.converters.test_datasets import class_paths, pixels
from tests.source_layouts import convert, noise, save_image

# In the order of the folders, which is not that of the classes' names.
TREE = [
    ("Fruit", "Apple", "Granny-Smith"),
    ("Fruit", "Apple", "Pink-Lady"),
    ("Fruit", "Lime", "Lime"),
    ("Packages", "Sour-Milk", "Arla-Sour-Milk"),
    ("Vegetables", "Leek", "Leek"),
]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr("fastood.converters.workers.cpu_count", lambda: 1)
    return layouts.groceries(tmp_path / "source", TREE)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_each_split_has_the_whole_tree_and_its_own_images(source, out):
    convert("groceries", source, out)
    train, val, test = (Beton(out / f"{split}.beton") for split in ("train", "val", "test"))
    assert train.catalog.levels == ("department", "kind", "class")
    assert (class_paths(train), class_paths(val), class_paths(test)) == (TREE, TREE[-1:], TREE)
    assert train.catalog.paths == val.catalog.paths == test.catalog.paths
    assert train.shape == (128, 128) and not train.has_jpeg
    assert test.catalog.provenance.name(2) == "Fruit/Lime/Lime_001.jpg"


def test_an_image_is_stored_as_its_central_square(source, out):
    convert("groceries", source, out, "--size", 24)
    photograph = np.asarray(Image.open(source / "dataset/test/Fruit/Lime/Lime_001.jpg"))
    assert np.array_equal(pixels(Beton(out / "test.beton"), 2), photograph[:, 4:28])


def test_the_validation_split_may_be_missing(source, out):
    shutil.rmtree(source / "dataset/val")
    convert("groceries", source, out, "--size", 8, "--jpeg", 80)
    assert sorted(file.name for file in out.iterdir()) == ["test.beton", "train.beton"]
    assert Beton(out / "train.beton").catalog.jpeg_quality == 80


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("test/a.jpg", "test/a.jpg is in no class"),
        ("test/Fruit/a.jpg", "test/Fruit/a.jpg is in no class"),
        ("test/Fruit/Apple/Pink-Lady/more/a.jpg", "more/a.jpg is in no class"),
        ("test/Vegetables/Lime/a.jpg", "under Vegetables/Lime, but other images of it are under Fruit/Lime"),
        ("test/Fruit/Apple/a.jpg", "Fruit/Apple/a.jpg lies beside the class folders of Apple"),
    ],
)
def test_a_stray_image_stops_it_before_any_file_is_written(cli, source, out, stray, message):
    save_image(source / "dataset" / stray, noise(stray, 8, 8, 3))
    status, _, err = cli("convert", "groceries", source, out)
    assert status == 2 and message in err and not out.exists()


def test_a_wrong_or_incomplete_download_is_refused(cli, source, out):
    assert "has no dataset/train folder" in cli("convert", "groceries", source / "dataset", out).err
    assert "Name a folder" in cli("convert", "groceries", source, out / "all.beton").err
    shutil.rmtree(source / "dataset/test")
    assert "has no dataset/test folder" in cli("convert", "groceries", source, out).err
    (source / "dataset/test").mkdir()
    status, _, err = cli("convert", "groceries", source, out)
    assert status == 2 and "test holds no images" in err and not out.exists()


def test_a_broken_image_stops_it_unless_it_is_skipped(cli, source, out):
    (source / "dataset/train/Fruit/Lime/Lime_001.jpg").write_text("not an image")
    status, _, err = cli("convert", "groceries", source, out)
    assert status == 2 and "Lime_001.jpg" in err and "--skip-bad" in err
    assert cli("convert", "groceries", source, out, "--skip-bad").status == 0
    assert class_paths(Beton(out / "train.beton")) == TREE[:2] + TREE[3:]
