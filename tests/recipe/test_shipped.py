"""The papers' recipes, on generated downloads that the manual's own commands convert."""

import json
import shlex
from collections import Counter
from pathlib import Path

import pytest

import fastood
from fastood.data.splits import Splits
from fastood.recipe.reading import shipped_recipes
from tests import source_layouts as layouts

MANUAL = Path(__file__).parents[2] / "docs" / "datasets.md"
RUNNABLE = [name for name in shipped_recipes() if not Path(name).name.startswith("_")]
SMALLER = {
    "aircraft": "--size 40 --raw",
    "ships": "--size 40",
    "groceries": "--size 40",
    "noise": "--count 6",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the `data/` that the manual makes, but with 40 px for 128 and 512."""
    pytest.importorskip("lmdb")
    folder = tmp_path_factory.mktemp("project")
    downloads = folder / "downloads"
    for layout in ("cifar10", "cifar100", "svhn", "dtd", "places365", "lsun", "stanford_cars"):
        getattr(layouts, layout)(downloads)
    layouts.tinyimagenet(downloads / "tiny-imagenet-200")
    layouts.aircraft(downloads / "fgvc-aircraft-2013b")
    layouts.ships(downloads / "ShipRSImageNet")
    layouts.groceries(downloads / "GroceryStoreDataset", per_class=2)
    layouts.class_folders(downloads / "ship-photos", ["cargo", "tanker"], 2)
    layouts.class_folders(downloads / "imagenet/train", ["n01440764", "n01514859"], 30)
    for folder_name in ("imagenet/val", "imagenette2/train", "imagenette2/val"):
        layouts.class_folders(downloads / folder_name, ["n01440764", "n01514859"], 4)
    layouts.class_folders(downloads / "stanford-dogs/Images", ["n02085620-Chihuahua"], 5)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("fastood.converters.workers.cpu_count", lambda: 1)
        layouts.accept_generated_files(patch)
        for line in MANUAL.read_text().splitlines():
            if line.startswith("fastood convert "):
                line = line.replace("--size 512 --jpeg 90", "--size 40").replace("--download", "")
                line = line.replace("--size 128", "--size 40")
                words = shlex.split(line)[2:]
                layouts.convert(*words, *SMALLER.get(words[0], "").split())
    return folder


@pytest.fixture
def quick(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)

    def recipe(name, *overrides):
        smaller = ["optim.epochs=1", "optim.batch_size=24", "model.pretrained=false", "data.augment.crop=32"]
        smaller.append("runtime.threads=1")  # On steps this small, threads only wait for each other.
        return fastood.Recipe.from_yaml(name, [f"output={tmp_path / 'run'}", *smaller, *overrides])

    return recipe


@pytest.mark.parametrize("name", RUNNABLE)
def test_every_shipped_recipe_validates(name):
    recipe = fastood.Recipe.from_yaml(name)
    assert recipe.data.test not in recipe.data.ood.values()


@pytest.mark.parametrize(
    "name", [name for name in RUNNABLE if name.startswith(("cifar10-fast/", "groceries/"))]
)
def test_the_manual_makes_every_file_of_the_small_studies(quick, name):
    data = quick(name).data
    files = [data.train, data.test, data.outliers, *data.ood.values()]
    assert [file for file in files if file and not file.exists()] == []


@pytest.mark.parametrize(
    ("name", "known", "classes_by_level", "examples"),
    [
        ("aircraft/split1/oe", 79, {1: 8, 2: 8, 3: 5}, {"DHC-8-100": 1, "747-400": 2, "A320": 3}),
        ("aircraft/split2/oe", 80, {1: 9, 2: 7, 3: 4}, {"E-170": 1, "MD-87": 2, "A318": 3}),
        ("aircraft/split3/oe", 78, {1: 8, 2: 8, 3: 6}, {"CRJ-900": 1, "DHC-8-100": 2, "747-400": 3}),
        ("aircraft/split4/oe", 80, {1: 7, 2: 8, 3: 5}, {"Model B200": 1, "A320": 2, "E-170": 3}),
        ("ships/oe", 9, {1: 14, 2: 1}, {"Cargo": 1, "Other Ship": 1, "Other Warship": 2}),
        ("groceries/oe", 45, {1: 22, 2: 8, 3: 6}, {"Leek": 1, "Lime": 2, "Anjou": 2, "Pink-Lady": 3}),
        ("cifar100-holdout/ternary_mixoe", 80, {1: 10, 2: 10}, {"shark": 1, "otter": 2}),
    ],
)
def test_hold_outs(quick, name, known, classes_by_level, examples):
    recipe = quick(name)
    splits = Splits(recipe.data, recipe.seed)
    assert (len(splits.classes), Counter(splits.levels.values())) == (known, classes_by_level)
    assert splits.levels.items() >= examples.items()


# The papers' networks once for each family; a small one for the other methods.
@pytest.mark.parametrize(
    ("name", "overrides", "images_by_set"),
    [
        ("cifar10/erm", ["model.name=small-cnn"], {"svhn": 20, "cifar100": 100, "textures": 6, "lsun": 10}),
        ("cifar10-fast/intra_mixup", [], {"cifar100": 100, "tinyimagenet": 6, "gaussian": 6, "uniform": 6}),
        ("cifar10-fast/record", ["optim.epochs=2", "data.val_fraction=0.1"], {"cifar100": 100}),
        ("cifar100/inter_mixup", ["model.name=small-cnn"], {"cifar10": 10, "places365": 4}),
        ("svhn/intra_mixup", ["data.ood.cifar100=null", "eval.scores=msp"], {"gaussian": 6, "uniform": 6}),
        ("tinyimagenet/intra_mixup", ["model.name=small-cnn"], {"cifar10": 10}),
        ("cifar100-holdout/ternary_mixoe", ["model.name=small-cnn"], {"L1": 20, "L2": 20, "svhn": 20}),
        ("aircraft/split1/baseline", ["model.name=small-cnn"], {"L1": 16, "L2": 16, "L3": 10, "dogs": 5}),
        ("aircraft/split2/oe", ["model.name=small-cnn"], {"L1": 18, "L2": 14, "L3": 8}),
        ("aircraft/split3/energy", ["model.name=small-cnn"], {"L1": 16, "L2": 16, "L3": 12}),
        ("aircraft/split4/mixoe_linear", ["model.name=small-cnn"], {"L1": 14, "L2": 16, "L3": 10}),
        ("aircraft/split4/mixoe_cut", ["model.name=small-cnn"], {"cars": 3, "places365": 4}),
        ("groceries/ternary_mixoe", ["data.resize=36"], {"L1": 88, "L2": 32, "L3": 24, "ships": 4}),
        ("imagenette/ternary_mixoe", ["data.resize=36"], {"textures": 6}),
        (
            "imagenette/modern",
            ["model.name=small-cnn", "data.augment={first_crop: 16, test_crop: 36}"],
            {"textures": 6},
        ),
        (
            "imagenet/ffcv",
            ["model.name=test_resnet", "data.augment={first_crop: 16, test_crop: 36}"],
            {"textures": 6},
        ),
        ("imagenette/vit", ["model.name=test_vit", "data.resize=36"], {"textures": 6}),
        ("imagenet/intra_mixup", ["model.name=small-cnn"], {"textures": 6, "places365": 4}),
        ("ships/ternary_mixoe", ["optim.batch_size=5", "optim.lr=1e-5"], {"L1": 28, "L2": 2, "cars": 3}),
    ],
)
@pytest.mark.slow
def test_each_family_trains(quick, name, overrides, images_by_set):
    recipe = quick(name, *overrides)
    assert list(fastood.fit(recipe)["confusion"]["id"]) == ["known", "semantic_ood", "true_ood"]
    rows = json.loads((recipe.output / "metrics.json").read_text())["rows"]
    assert {row["score"] for row in rows} == set(recipe.eval.scores)
    counts = {row["novel"]: row["n_novel"] for row in rows if row["known"] == "id"}
    assert counts.items() >= images_by_set.items()
