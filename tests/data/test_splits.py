import unicodedata

import numpy as np
import pytest

from fastood.data.holdout import held_out_classes, novelty_levels
from fastood.data.splits import Splits
from fastood.runs.start import open_splits
from fastood.system.errors import InputError
from tests.support import KNOWN, LEVELS, PATHS, coloured_images, random_images, toy_recipe, write_images


def make_splits(data, *overrides):
    recipe = toy_recipe(data, *overrides)
    return Splits(recipe.data, recipe.seed)


def test_levels_follow_from_the_tree_on_random_hierarchies():
    random = np.random.default_rng(0)
    for _ in range(200):
        levels = [f"level{depth}" for depth in range(random.integers(1, 5))]
        # Inner names repeat under different parents, and are different nodes there.
        paths = [(*(f"n{random.integers(3)}" for _ in levels[1:]), f"c{number}") for number in range(15)]
        holdout = {
            level: [paths[random.integers(15)][depth]]
            for depth, level in enumerate(levels)
            if random.random() < 0.6
        }
        held = held_out_classes(levels, paths, holdout)
        assert held == {
            p[-1] for p in paths if any(p[levels.index(level)] in names for level, names in holdout.items())
        }
        known = [path for path in paths if path[-1] not in held]
        expected = {}
        for path in (path for path in paths if path[-1] in held):
            shared = [
                depth for depth in range(len(levels)) for other in known if other[:depth] == path[:depth]
            ]
            expected[path[-1]] = max(shared, default=0) + 1
        assert novelty_levels(paths, {path[-1] for path in known}) == expected


def test_holding_out_every_class_of_a_group_holds_out_the_group(data):
    assert make_splits(data, "data.holdout={group: [], class: [bus, car, fox]}").levels == {
        "fox": 2,
        "bus": 1,
        "car": 1,
    }


def test_a_level_has_its_classes_from_both_files_and_none_is_trained_on(data):
    splits = make_splits(data)
    assert splits.classes == KNOWN
    assert set(splits.train.class_names) == set(splits.validation.class_names) == set(KNOWN)
    found = {
        name: [(len(part), *set(part.class_names)) for part in parts]
        for name, parts in splits.test_sets.items()
    }
    assert list(found) == ["id", "L1", "L2", "noise", "dark"]
    assert (found["L1"], found["L2"]) == ([(30, "oak"), (5, "oak")], [(30, "fox"), (5, "fox")])


def test_validation_is_taken_class_by_class_and_ignores_the_holdout(data):
    splits, unheld = make_splits(data), make_splits(data, "data.holdout={}")
    assert np.bincount(splits.targets(splits.validation)).tolist() == [6] * 4
    assert not set(splits.validation.indices) & set(splits.train.indices)
    assert set(splits.validation.indices) < set(unheld.validation.indices)
    assert set(splits.validation.indices) != set(make_splits(data, "seed=1").validation.indices)


def test_a_class_keeps_its_only_image_for_training(data, tmp_path):
    path = write_images(
        tmp_path / "few.beton", *coloured_images(PATHS, [1, 2, 1, 1, 10, 1], 0), PATHS, LEVELS
    )
    splits = make_splits(data, f"data.train={path}", "data.val_fraction=0.9")
    assert np.bincount(splits.targets(splits.train)).tolist() == [1, 1, 1, 1]


def test_names_match_in_either_unicode_form(data, tmp_path):
    paths = [(unicodedata.normalize("NFD", name),) for name in ("café", "crème", "thé")]
    path = write_images(tmp_path / "accents.beton", random_images(6), [0, 1, 2] * 2, paths)
    typed = unicodedata.normalize("NFD", "thé")
    holdout = "data.holdout={}", f"data.holdout.class=[café, {typed}]"
    assert make_splits(data, f"data.train={path}", f"data.test={path}", *holdout).classes == ["crème"]


def test_a_class_of_the_test_file_alone_must_be_held_out(data, tmp_path):
    paths = [path for path in PATHS if path[-1] != "fox"]
    path = write_images(tmp_path / "train.beton", *coloured_images(paths, 4, 0), paths, LEVELS)
    assert [len(part) for part in make_splits(data, f"data.train={path}").test_sets["L2"]] == [5]
    with pytest.raises(InputError, match=r"data\.test has classes that data\.train lacks: 'fox'"):
        make_splits(data, f"data.train={path}", "data.holdout.class=[]")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.holdout.class=[foxx]", "there is no class 'foxx'. Did you mean 'fox'?"),
        ("data.holdout.class=[animal]", "List it under data.holdout.group."),
        ("data.holdout.groups=[animal]", "no level 'groups'. Did you mean 'group'?"),
        ("data.holdout.group=[animal, vehicle, plant]", "data.holdout leaves no class"),
        ("data.test=noise.beton", "has no labels"),
        ("data.ood.more=absent.beton", "data.ood.more: "),
        ("data.train=.", "Make a beton of it with `fastood convert folder`"),
        ("data.augment.crop=15", "data.augment.crop is 15"),
    ],
)
def test_a_fault_is_named_with_its_remedy(data, override, message):
    with pytest.raises(InputError) as error:
        make_splits(data, override)
    assert message in str(error.value)


def test_a_test_fraction_splits_each_class_and_keeps_copies_on_one_side(data, tmp_path):
    distinct = random_images(40)
    images = np.concatenate([distinct, distinct[:20], distinct[:5]])
    labels = np.r_[np.arange(40) % 2, np.arange(20) % 2, 1 - np.arange(5) % 2]  # The last are misfiled.
    file = write_images(tmp_path / "all.beton", images, labels, [("a",), ("b",)])
    keys = f"data.train={file}", "data.test=null", "data.test_fraction=0.25", "data.holdout={}"
    one, other = (Splits(toy_recipe(data, *keys).data, seed) for seed in (0, 1))
    parts = one.train, one.validation, one.test_sets["id"][0]
    assert sorted(np.concatenate([part.indices for part in parts])) == list(range(65))
    shown = [{images[at].tobytes() for at in part.indices} for part in parts]
    assert list(map(len, shown)) == [24, 6, 10] and len(set.union(*shown)) == 40
    assert np.bincount(labels[parts[2].indices[parts[2].indices < 40]]).tolist() == [5, 5]
    assert other.test_sets["id"][0].fingerprint == parts[2].fingerprint
    assert other.validation.fingerprint != one.validation.fingerprint


def test_with_a_test_fraction_a_held_out_class_is_tested_whole_and_once(data):
    sets = Splits(toy_recipe(data, "data.test=null", "data.test_fraction=0.2").data, 0).test_sets
    assert [sum(map(len, sets[name])) for name in ("id", "L1", "L2")] == [24, 30, 30]
    with pytest.raises(InputError, match="takes the place of"):
        toy_recipe(data, "data.test_fraction=0.2")


def test_a_network_that_learns_needs_two_classes(data):
    with pytest.raises(InputError, match=r"data\.holdout leaves fewer than two classes"):
        open_splits(toy_recipe(data, "data.holdout.group=[animal, vehicle]"))
