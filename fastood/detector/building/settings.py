"""A build's settings, as a recipe: the defaults, what follows from its images, and the typed keys."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from fastood.converters.writer import ImageSet
from fastood.data.views import needs_outliers
from fastood.models.backbones import BACKBONES
from fastood.recipe.keys import flattened, marks_of
from fastood.recipe.reading import Tree, apply_overrides, merge, read_recipe
from fastood.recipe.schema import Recipe, recipe_from_tree, training_recipe, used_scores
from fastood.runs.folder import Run
from fastood.scores.registry import AUTO, KERNEL_DISTANCE, KERNEL_HEAD, needs_kernel_head
from fastood.system.errors import InputError
from fastood.system.settings import NULLS, Mark, absolute, as_list

DEFAULTS = "parts/_build"
HEAD_STEPS = 600  # Training needs as many from a few images as from many.
EPOCHS = 5, 100
RESERVED_OUTLIERS = 0.2
TRAINING_KEYS = ("optim.", "data.augment.")


def typed_keys(overrides: Sequence[str]) -> Tree:
    return flattened(apply_overrides({}, overrides))


def default_tree(run: Run) -> Tree:
    return merge(
        read_recipe(DEFAULTS), {"output": str(run.folder), "data": {"root": str(run.folder / "data")}}
    )


def asks_for_training(recipe: Recipe, overrides: Sequence[str]) -> bool:
    has_keys = any(key.startswith(TRAINING_KEYS) for key in typed_keys(overrides))
    return has_keys or not recipe.model.freeze or recipe.method.name != "erm"


def build_recipe(run: Run, sets: dict[str, ImageSet], overrides: Sequence[str]) -> Recipe:
    typed = typed_keys(overrides)
    if fixed := [key for key in ("output", "data.root", "data.train") if key in typed]:
        raise InputError(
            f"{fixed[0]} follows from the two folders that `fastood build` is given. Leave it out."
        )
    if "model.zero_shot" in typed:
        raise InputError("model.zero_shot is for `fastood import`, which trains nothing. Leave it out.")
    overrides = [*overrides, *_from_the_working_directory(typed)]
    tree = default_tree(run)
    _drop_overruled(tree, typed)
    asked = recipe_from_tree(apply_overrides(tree, overrides))
    _add_betons(tree, sets, asked)
    _adapt_defaults(tree, asked, sets["photos"].count)
    begun = run.recipe() if run.holds_work else None
    if asked.model.freeze and (begun is None or needs_kernel_head(used_scores(begun))):
        # The other scores need several classes, and validation images.
        has_classes = len(sets["photos"].paths) > 1
        tree["eval"]["scores"] = [KERNEL_HEAD, *(tree["eval"]["scores"] if has_classes else ["knn"])]
        has_rivals = has_classes and (asked.data.val_fraction or asked.data.val)
        chooses = has_rivals and ("novel" in sets or asked.data.val_ood)
        tree["detector"] |= {"score": AUTO if chooses else KERNEL_HEAD, "domain_score": KERNEL_DISTANCE}
    if begun:  # It goes on with the defaults that it began with.
        tree["model"]["salient"] = begun.model.salient
        tree["eval"] |= {"scores": list(begun.eval.scores), "kernel_floor": begun.eval.kernel_floor}
    return training_recipe(apply_overrides(tree, overrides))


def _drop_overruled(tree: Tree, typed: Tree) -> None:
    """The defaults that make no sense beside the typed keys."""
    model = tree["model"]
    name = typed.get("model.name", model["name"])
    if name != model["name"] or "model.factory" in typed:
        del model["layers"]  # They are the default backbone's.
    if "model.factory" in typed:
        model["pretrained"] = False
    elif name in BACKBONES:  # They have no pretrained weights to keep.
        model |= {"pretrained": False, "freeze": False}
    if "data.test" in typed:
        del tree["data"]["test_fraction"]


def _add_betons(tree: Tree, sets: dict[str, ImageSet], asked: Recipe) -> None:
    """Those of a table's splits, --novel and --unrelated."""
    if "val" in sets:
        tree["data"]["val"] = "val.beton"
    if "test" in sets:
        tree["data"] |= {"test": "test.beton", "test_fraction": None}
    if "novel" in sets:
        tree["data"]["val_ood"] = {"novel": "novel.beton"}
    if "unrelated" in sets and needs_outliers(asked.method.views()):
        tree["data"] |= {"outliers": "unrelated.beton", "outlier_val_fraction": RESERVED_OUTLIERS}
    elif "unrelated" in sets:
        tree["detector"]["calibration"] = "unrelated.beton"


def _adapt_defaults(tree: Tree, asked: Recipe, images: int) -> None:
    """Those that follow from the other keys, typed or not."""
    epochs = math.ceil(HEAD_STEPS * asked.optim.batch_size / images)
    tree["optim"]["epochs"] = min(max(epochs, EPOCHS[0]), EPOCHS[1])
    if not asked.model.freeze and (asked.model.pretrained or asked.model.factory):
        tree["optim"]["backbone_lr_scale"] = 0.05  # The head's rate would wipe out what it has learnt.
    if not (asked.data.val_fraction or asked.data.val):
        tree["eval"]["scores"].remove("energy_knn")  # It is fitted on validation images.


def _from_the_working_directory(typed: Tree) -> Iterator[str]:
    """In a recipe, a beton's path starts at data.root, which here is a folder that the user has not seen."""
    for key, value in typed.items():
        paths = [path for path in as_list(value) if isinstance(path, str) and path not in NULLS]
        if Mark.FILE in marks_of(Recipe, key) and paths:
            placed = [str(absolute(Path(path))) for path in paths]
            yield f"{key}={json.dumps(placed if isinstance(value, list) else placed[0], ensure_ascii=False)}"
