"""`fastood build`: from a folder of class folders to a detector."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastood.beton.reader import Beton
from fastood.converters.folder import folder_images, unlabelled_images
from fastood.converters.writer import ImageSet, write_beton
from fastood.data.views import needs_outliers
from fastood.models.backbones import BACKBONES
from fastood.recipe.keys import flattened, marks_of
from fastood.recipe.reading import Tree, apply_overrides, merge, read_recipe
from fastood.recipe.schema import Recipe, recipe_from_tree, training_recipe
from fastood.runs.folder import Run
from fastood.system.errors import InputError, listing
from fastood.system.files import write_bytes
from fastood.system.preparation import Preparation
from fastood.system.settings import NULLS, Mark, absolute
from fastood.workflows.fit import fit

DEFAULTS = "parts/_build"
MARKER = ".from-fastood-build"
HEAD_STEPS = 600  # The head needs as many from a few images as from many.
EPOCHS = 5, 100
RESERVED_OUTLIERS = 0.2
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class Folders:
    photos: Path
    unrelated: Path | None = None
    novel: Path | None = None
    hierarchy: Path | None = None


def build(
    folders: Folders, output: Path, size: int, overrides: Sequence[str], skip_bad: bool
) -> dict[str, Any]:
    """An ordinary run, with its betons in its own `data/`. The same call resumes it."""
    run, sets = Run(absolute(output)), {"photos": _known_images(folders)}
    for name, folder in (("unrelated", folders.unrelated), ("novel", folders.novel)):
        if folder:
            sets[name] = unlabelled_images(folder)
    for folder in (folders.photos, folders.unrelated, folders.novel):
        if folder and run.folder.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{output} lies in {folder}, where it would pass for images. Name a folder beside it."
            )
    recipe = _recipe(run, sets, overrides)
    if not run.started:
        run.check_same(recipe, {})  # Refuses a folder that belongs to anything else.
    for name, images in sets.items():
        _convert(
            images,
            recipe.data.root / f"{name}.beton",
            Preparation(size, "crop", shorter_side=size),
            run,
            skip_bad,
        )
    return fit(recipe)


def _known_images(folders: Folders) -> ImageSet:
    images = folder_images(folders.photos, folders.hierarchy)
    names = [path[-1] for path in images.paths]
    if len(names) < 2:
        raise InputError(f"{folders.photos} should hold a folder of images for each of two or more classes.")
    splits = [name for name in names if name.casefold() in SPLIT_NAMES]
    if len(splits) > 1:  # One alone may be a class of railway trains.
        raise InputError(
            f"{listing(splits)} in {folders.photos} look like splits, not classes. Name the one to train on, "
            f"such as {folders.photos / min(splits, key=lambda name: 'train' not in name.casefold())}"
        )
    return images


def _recipe(run: Run, sets: dict[str, ImageSet], overrides: Sequence[str]) -> Recipe:
    typed = flattened(apply_overrides({}, overrides))
    if fixed := [key for key in ("output", "data.root", "data.train") if key in typed]:
        raise InputError(
            f"{fixed[0]} follows from the two folders that `fastood build` is given. Leave it out."
        )
    overrides = [*overrides, *_from_the_working_directory(typed)]
    own: Tree = {"output": str(run.folder), "data": {"root": str(run.folder / "data")}}
    tree = merge(read_recipe(DEFAULTS), own)
    _drop_overruled(tree, typed)
    asked = recipe_from_tree(apply_overrides(tree, overrides))
    _add_betons(tree, sets, asked)
    _adapt_defaults(tree, asked, sets["photos"].count)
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
    """Those of --novel and --unrelated."""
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
    for key, path in typed.items():
        if Mark.FILE in marks_of(Recipe, key) and isinstance(path, str) and path not in NULLS:
            yield f"{key}={json.dumps(str(absolute(Path(path))), ensure_ascii=False)}"


def _convert(images: ImageSet, path: Path, preparation: Preparation, run: Run, skip_bad: bool) -> None:
    """A run that has begun keeps the images that it began with, and a file of the user's own is kept too."""
    marker = path.with_name(MARKER)
    if not run.started:
        if path.exists() and not marker.exists():
            raise InputError(
                f"{path} is not from `fastood build`, and would be replaced. Name another folder."
            )
        write_bytes(marker, b"")
        write_beton(images, path, preparation, skip_bad=skip_bad)
        return
    again = path.with_suffix(".again.beton")
    try:
        write_beton(images, again, preparation, skip_bad=skip_bad)
        if Beton(again).fingerprint not in run.record()["data"].values():
            raise InputError(
                f"{run.folder} was built from other images, or at another --size. Name a new folder."
            )
        again.replace(path)
    finally:
        again.unlink(missing_ok=True)
