"""`fastood build`: from a folder of class folders to a detector."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from fastood.converters.folder import folder_images, unlabelled_images
from fastood.converters.table import table_images
from fastood.converters.writer import ImageSet
from fastood.data.views import needs_outliers
from fastood.detector.building.betons import convert_for
from fastood.detector.building.update import Earlier
from fastood.detector.detector import Detector
from fastood.detector.manifests import write_manifest
from fastood.detector.predictor import PathLike
from fastood.models.backbones import BACKBONES
from fastood.recipe.keys import flattened, marks_of
from fastood.recipe.reading import Tree, apply_overrides, merge, read_recipe
from fastood.recipe.schema import Recipe, recipe_from_tree, training_recipe, used_scores
from fastood.runs.folder import Run
from fastood.runs.start import open_splits
from fastood.scores.registry import AUTO, KERNEL_DISTANCE, KERNEL_HEAD, needs_kernel_head
from fastood.system.errors import InputError
from fastood.system.preparation import Preparation, Range
from fastood.system.settings import NULLS, Mark, absolute, as_list
from fastood.system.terminal import note
from fastood.training.fit import fit as fit_recipe

DEFAULTS = "parts/_build"
SIZE, SIZES = 224, (16, 1024)
HEAD_STEPS = 600  # The head needs as many from a few images as from many.
EPOCHS = 5, 100
RESERVED_OUTLIERS = 0.2
KNOWN_SETS = {"train": "photos", "val": "val", "test": "test"}  # The betons of a table's splits.


@dataclass(frozen=True)
class Folders:
    photos: Path
    unrelated: Path | None = None
    novel: Path | None = None
    hierarchy: Path | None = None
    labels: Path | None = None
    earlier: Path | None = None


def build(
    photos: PathLike,
    run: PathLike,
    *,
    size: int | None = None,
    fit: Literal["crop", "whole"] | None = None,
    range: Range | None = None,
    from_run: PathLike | None = None,
    labels: PathLike | None = None,
    unrelated: PathLike | None = None,
    novel: PathLike | None = None,
    hierarchy: PathLike | None = None,
    overrides: Sequence[str] = (),
    skip_bad: bool = False,
) -> Detector:
    """Make a detector from photographs, as `fastood build` does. The same call resumes one that stopped.

    Args:
        photos: A folder with a folder for each class, or with the images of one class.
        run: The folder to make the detector in.
        size: The side of the network's input, in pixels. The default is 224.
        fit: "crop", the default, takes each image's central square, and "whole" pads it to one.
        range: The values that are black and white in images of over 8 bits. By default they are measured.
        from_run: An earlier run, whose settings, split and features are taken over.
        labels: A CSV table with the columns file and class, and perhaps group and split.
        unrelated: A folder of images of other things, to set the domain gate with.
        novel: A folder of examples of new kinds, to choose the score with.
        hierarchy: A CSV table that sorts the classes into groups.
        overrides: Recipe keys, each as "key=value".
        skip_bad: Whether to leave out a broken image, and not raise.

    Returns:
        The detector.

    Example:
        >>> detector = fastood.build("photos", "runs/mine", size=112, overrides=["detector.accept=0.9"])
    """
    others = (
        None if each is None else Path(each) for each in (unrelated, novel, hierarchy, labels, from_run)
    )
    overrides = [overrides] if isinstance(overrides, str) else overrides
    build_run(Folders(Path(photos), *others), Path(run), size, overrides, skip_bad, fit, range)
    names_code = bool({"plugins", "model.factory"} & flattened(apply_overrides({}, overrides)).keys())
    return Detector.load(run, trust_code=names_code)


def build_run(
    folders: Folders,
    output: Path,
    size: int | None,
    overrides: Sequence[str],
    skip_bad: bool,
    fit: str | None = None,
    value_range: Range | None = None,
) -> dict[str, Any]:
    """An ordinary run, with its betons in its own `data/`. The same call resumes it."""
    run = Run(absolute(output))
    for folder in (folders.photos, folders.unrelated, folders.novel):
        if folder and run.folder.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{output} lies in {folder}, where it would pass for images. Name a folder beside it."
            )
    if folders.earlier and folders.earlier.resolve() == run.folder.resolve():
        raise InputError(f"--from leaves {output} as it is. Name a new folder to build in.")
    earlier = Earlier(folders.earlier) if folders.earlier else None
    preparation = _preparation(size, fit, value_range, earlier)
    sets = _known_images(folders, strict=not run.holds_work)
    for name, folder in (("unrelated", folders.unrelated), ("novel", folders.novel)):
        if folder:
            sets[name] = unlabelled_images(folder)
    if earlier:
        earlier.note_missing(sets)
        if value_range is None and not run.holds_work:
            sets["photos"] = replace(sets["photos"], samples=list(sets["photos"].samples))
            earlier.check_range(sets["photos"].samples)
        defaults = recipe_from_tree(merge(read_recipe(DEFAULTS), {"output": str(run.folder)}))
        inherited = earlier.overrides(defaults, flattened(apply_overrides({}, overrides)), "test" in sets)
        overrides = [*inherited, *overrides]
    recipe = _recipe(run, sets, overrides)
    if not run.started:
        run.check_same(recipe, {})  # Refuses a folder that belongs to anything else.
    with run.holding(".build.lock"):  # Or a second build could replace the images before training has begun.
        with run.locked():
            convert_for(run, sets, preparation, skip_bad, earlier)
        if recipe.model.freeze and not len(open_splits(recipe).validation):  # Too few images or groups.
            recipe = _recipe(run, sets, ["data.val_fraction=0", *overrides])
        if earlier and not run.holds_work:
            earlier.hand_over_features(recipe)
        metrics = fit_recipe(recipe)
        write_manifest(run)
    return metrics


def _preparation(
    size: int | None, fit: str | None, value_range: Range | None, earlier: Earlier | None
) -> Preparation:
    usual = earlier.preparation if earlier else Preparation(SIZE, "crop", reduced=True)
    size, fit = usual.size if size is None else size, fit or usual.fit
    if not isinstance(size, int) or not SIZES[0] <= size <= SIZES[1] or fit not in ("crop", "whole"):
        raise InputError(
            f"size should be {SIZES[0]} to {SIZES[1]} and fit 'crop' or 'whole', not {size!r} and {fit!r}."
        )
    value_range = usual.range if value_range is None else value_range
    if fit == "whole":
        return Preparation(size, "whole", reduced=usual.reduced, range=value_range)
    return Preparation(size, "crop", shorter_side=size, reduced=usual.reduced, range=value_range)


def _known_images(folders: Folders, strict: bool) -> dict[str, ImageSet]:
    if folders.labels:
        everything, splits = table_images(folders.labels, folders.photos, folders.hierarchy)
        if splits and "train" not in splits:
            raise InputError(
                f"{folders.labels} has no row whose split is train. Add some, or remove the column."
            )
        return {KNOWN_SETS[name]: images for name, images in splits.items()} or {"photos": everything}
    images = folder_images(folders.photos, folders.hierarchy, strict=strict)
    if images.paths:
        return {"photos": images}
    name = absolute(folders.photos).name
    note(f"{folders.photos} has no class folders, so its images are one class, {name!r}.")
    samples = (sample._replace(label=0) for sample in images.samples)
    return {"photos": ImageSet(samples, images.count, [(name,)])}


def _recipe(run: Run, sets: dict[str, ImageSet], overrides: Sequence[str]) -> Recipe:
    typed = flattened(apply_overrides({}, overrides))
    if fixed := [key for key in ("output", "data.root", "data.train") if key in typed]:
        raise InputError(
            f"{fixed[0]} follows from the two folders that `fastood build` is given. Leave it out."
        )
    if "model.zero_shot" in typed:
        raise InputError("model.zero_shot is for `fastood import`, which trains nothing. Leave it out.")
    overrides = [*overrides, *_from_the_working_directory(typed)]
    own: Tree = {"output": str(run.folder), "data": {"root": str(run.folder / "data")}}
    tree = merge(read_recipe(DEFAULTS), own)
    _drop_overruled(tree, typed)
    asked = recipe_from_tree(apply_overrides(tree, overrides))
    _add_betons(tree, sets, asked)
    _adapt_defaults(tree, asked, sets["photos"].count)
    # A run that was begun without the kernel head goes on without it.
    if asked.model.freeze and not (run.holds_work and not needs_kernel_head(used_scores(run.recipe()))):
        tree["eval"]["scores"].insert(0, KERNEL_HEAD)
        # The other scores need a linear head that has learnt something, and validation images.
        has_rivals = len(sets["photos"].paths) > 1 and (asked.data.val_fraction or asked.data.val)
        chooses = has_rivals and ("novel" in sets or asked.data.val_ood)
        tree["detector"] |= {"score": AUTO if chooses else KERNEL_HEAD, "domain_score": KERNEL_DISTANCE}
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
