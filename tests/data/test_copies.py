"""No copy of a training image sets a threshold or counts in a test figure."""

import json

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import fastood
from fastood.beton.reader import Beton
from fastood.data.splits import Splits
from fastood.data.thumbnails import stored_thumbnails
from fastood.images.near_duplicates import as_thumbnails, thumbnail
from tests.images.test_near_duplicates import scenes
from tests.support import write_images

PATHS = [("a",), ("b",), ("c",)]
PHOTOS = scenes(60)  # Photograph n is of class n % 3.
FRESH, OUTLIERS = scenes(30, 1), scenes(50, 2)


def darker(images, factor=0.7):
    return [ImageEnhance.Brightness(each).enhance(factor) for each in images]


def labelled(path, images, **options):
    return write_images(path, list(map(np.asarray, images)), np.arange(len(images)) % 3, PATHS, **options)


def unlabelled(path, images):
    return write_images(path, list(map(np.asarray, images)))


@pytest.fixture
def keys(tmp_path):
    """Each training photograph is there in three brightnesses."""
    train = labelled(tmp_path / "train.beton", [*PHOTOS, *darker(PHOTOS), *darker(PHOTOS, 1.2)])
    return {"train": train, "test": labelled(tmp_path / "test.beton", FRESH), "val_fraction": 0.2}


def splits(keys, seed=0, **changes):
    return Splits(fastood.Recipe(output="unused", data=keys | changes).data, seed)


@pytest.mark.parametrize("options", [{}, {"jpeg": 90}, {"fit": "keep"}])
def test_a_beton_s_thumbnails_are_pillow_s(tmp_path, options):
    images = [each.resize((90 + at * ("fit" in options), 200)) for at, each in enumerate(PHOTOS[:6])]
    found = stored_thumbnails(Beton(labelled(tmp_path / "set.beton", images, **options)))
    expected = as_thumbnails(b"".join(map(thumbnail, images)))
    np.testing.assert_allclose(found.astype(int), expected, atol=8 if "jpeg" in options else 1)


@pytest.mark.parametrize("changes", [{}, {"test": None, "test_fraction": 0.2}, {"keep_copies": True}])
def test_no_split_parts_a_photograph_from_its_copies(keys, changes):
    found = splits(keys, **changes)
    parts = [found.train, found.validation, *([] if found.data.test else found.test_sets["id"])]
    photographs = [set(each.indices % 60) for each in parts]
    assert sum(map(len, photographs)) == len(set.union(*photographs)) == 60
    assert len(found.validation) == pytest.approx(0.2 * len(found.train) / 0.8, abs=6)


def test_no_reserved_outlier_has_a_copy_in_training(keys, tmp_path):
    file = unlabelled(tmp_path / "outliers.beton", [*OUTLIERS, *map(ImageOps.mirror, OUTLIERS)])
    found = splits(keys, outliers=file, outlier_val_fraction=0.2)
    assert sorted(found.reserved_outliers.indices % 50) == sorted(
        2 * list(found.reserved_outliers.indices[:10])
    )


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("key", "name"), [("test", "id"), ("val", "data.val")])
def test_copies_of_training_images_are_left_out_of_other_files(keys, tmp_path, key, name, seed):
    images = [*scenes(9, 3), *PHOTOS[:3], *darker(PHOTOS[:6], 0.85)]
    file = labelled(tmp_path / "leaky.beton", [each.resize((40, 40)) for each in images], jpeg=90)
    found = splits(keys, seed, **{key: file})
    assert (found.test_sets["id"][0] if key == "test" else found.validation).indices.tolist() == list(
        range(9)
    )
    assert found.copy_counts == {name: 9}


def test_copies_of_outliers_and_known_images_are_left_out_of_a_novel_set(keys, tmp_path):
    images = [*scenes(5, 4), *darker(OUTLIERS[:4]), *darker(PHOTOS[:2], 0.9), FRESH[0]]
    files = {"outliers": unlabelled(tmp_path / "outliers.beton", OUTLIERS)}
    found = splits(keys, ood={"other": unlabelled(tmp_path / "other.beton", images)}, **files)
    assert found.test_sets["other"][0].indices.tolist() == list(range(5))


def test_a_held_out_image_that_only_looks_like_a_known_one_is_tested(keys, tmp_path):
    scratched = np.array(PHOTOS[0])
    scratched[20, 20:24] = 0
    file = labelled(
        tmp_path / "other.beton", [*FRESH[:2], Image.fromarray(scratched), *FRESH[3:5], PHOTOS[1]]
    )
    assert splits(keys, test=file, holdout={"class": ["c"]}).test_sets["L1"][1].indices.tolist() == [2]


def test_a_published_list_can_be_kept_whole(keys, tmp_path):
    found = splits(keys, test=labelled(tmp_path / "leaky.beton", [*FRESH, *PHOTOS[:3]]), keep_copies=True)
    assert len(found.test_sets["id"][0]) == 33


def test_a_run_says_how_many_it_left_out(keys, cli, tmp_path):
    keys["test"] = labelled(tmp_path / "leaky.beton", [*FRESH, *darker(PHOTOS[:12], 0.9)])
    recipe = {"output": tmp_path / "run", "data": keys | {"resize": 12}, "model": {"name": "small-cnn"}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe, default=str))
    shown = cli("train", tmp_path / "recipe.yaml", "optim.epochs=1", "eval.scores=msp").out
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["sets"]["id"]["count"], metrics["copies"]) == (30, {"id": 12})
    assert "Left out as copies" in shown and "12 of id" in shown


def test_the_training_file_is_refused_as_the_test_file(data, cli, tmp_path):
    outcome = cli("train", data / "recipe.yaml", f"output={tmp_path}/run", "data.test=train.beton")
    assert outcome.status == 2 and "data.test_fraction" in outcome.err
    assert not (tmp_path / "run").exists()
