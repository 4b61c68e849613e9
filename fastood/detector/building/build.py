"""`fastood build`: embed the photographs, group and split them, and fit the heads. Training is optional."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from fastood.beton.reader import Beton
from fastood.converters.columns import Columns
from fastood.converters.writer import ImageSet
from fastood.data.shortcomings import data_warnings
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.detector.building.betons import Betons
from fastood.detector.building.earlier import Earlier
from fastood.detector.building.feature_cache import FeatureCache
from fastood.detector.building.options import Options, image_sets
from fastood.detector.building.preparing import preparation_for
from fastood.detector.building.settings import asks_for_training, build_recipe, typed_keys
from fastood.detector.detector import Detector, optional_path
from fastood.detector.image_table import ImageTable
from fastood.detector.predictor import PathLike
from fastood.evaluation.finish import check_evaluable, evaluate_into, finished_metrics
from fastood.evaluation.linear_probe import fit_logistic
from fastood.evaluation.results import scoring_store
from fastood.models.weights import read_model, save_model
from fastood.recipe import Recipe
from fastood.runs import migrate
from fastood.runs.examples import at_most
from fastood.runs.folder import Run
from fastood.runs.resolving import resolved
from fastood.runs.start import StartingNetwork, open_splits, starting_network, starting_record
from fastood.system.errors import counted
from fastood.system.generators import seeded
from fastood.system.host import best_device, tuned_for_speed
from fastood.system.preparation import Preparation, Range
from fastood.system.ranks import ONE_PROCESS
from fastood.system.settings import absolute
from fastood.system.terminal import note

# Of the linear head. It decides nothing by default, so with many classes it gets fewer iterations.
LINEAR_IMAGES, ITERATIONS, FEW_ITERATIONS, MANY_CLASSES = 10_000, 40, 10, 100


def build(
    photos: PathLike,
    run: PathLike,
    *,
    size: int | None = None,
    fit: Literal["stretch", "crop", "whole"] | None = None,
    range: Range | None = None,
    from_run: PathLike | None = None,
    labels: PathLike | None = None,
    image: str | None = None,
    label: str | None = None,
    group: str | None = None,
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
        size: The shorter side of the network's input, in pixels. The default is 224.
        fit: "stretch", the default, shows the network each whole image, at about the shape that most of them
            have. "crop" takes the central square, and "whole" pads the image to a square.
        range: The values that are black and white in images of over 8 bits. By default they are measured.
        from_run: An earlier run, whose settings, table of labels, split and features are taken over.
        labels: A CSV table with the columns file and class, and perhaps group and split.
        image: The heading of that table's column of files, if it is not recognised.
        label: The same, of its classes.
        group: The same, of its groups.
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
    options = Options(
        photos=Path(photos),
        output=Path(run),
        size=size,
        fit=fit,
        range=range,
        earlier=optional_path(from_run),
        labels=optional_path(labels),
        columns=Columns(image, label, group),
        unrelated=optional_path(unrelated),
        novel=optional_path(novel),
        hierarchy=optional_path(hierarchy),
        overrides=[overrides] if isinstance(overrides, str) else overrides,
        skip_bad=skip_bad,
    )
    build_run(options)
    return Detector.load(run, trust_code=bool({"plugins", "model.factory"} & typed_keys(overrides).keys()))


def build_run(given: Options) -> dict[str, Any]:
    """Returns what metrics.json holds. The same call resumes a build that has stopped."""
    run = Run(absolute(given.output))
    run.check_unused()
    earlier = Earlier(given.earlier) if given.earlier else None
    options = earlier.with_labels(given) if earlier else given
    sets = image_sets(options, run)
    if earlier:
        earlier.check_sets(given, sets)
        if options.range is None and not run.holds_work:
            earlier.check_range(sets["photos"].samples)
        inherited = earlier.overrides(options.overrides, "test" in sets)
        options = replace(options, overrides=[*inherited, *options.overrides])
    recipe = build_recipe(run, sets, options.overrides)
    betons = Betons(run, sets, _preparation(run, options, sets, recipe, earlier), options.skip_bad, earlier)

    with run.holding(".build.lock"):  # Or a second build could replace the images before training has begun.
        with run.locked(), tuned_for_speed(recipe.runtime.threads), seeded(recipe.seed, best_device()):
            if run.holds_work:
                betons.restore()
                recipe, splits = _split(run, sets, options)
                run.check_same(recipe, splits.files.fingerprints(ONE_PROCESS))
                if run.intact:
                    return finished_metrics(run)
                network, cache = _backbone(run, recipe, earlier)
            else:
                betons.write()
                network, cache = _backbone(run, resolved(recipe), earlier)
                betons.group(cache, has_table=bool(options.labels))
                recipe, splits = _split(run, sets, options)
                _image_table(splits, options).save(run.image_table_file)
            _keep_features(cache, recipe, splits, earlier)
            if len(splits.classes) == 1 or not asks_for_training(recipe, options.overrides):
                return _fit_heads(run, recipe, splits, network, cache)
        del network, cache  # Training builds its own network.
        from fastood.training.fit import fit  # Only here are accelerate and TensorBoard needed.

        return fit(recipe)


def _preparation(
    run: Run, options: Options, sets: dict[str, ImageSet], recipe: Recipe, earlier: Earlier | None
) -> Preparation:
    """A run that has begun goes on with its own fit, and decodes its images as it did."""
    photos, usual = list(sets["photos"].samples), earlier.preparation if earlier else None
    if not run.holds_work:
        return preparation_for(options, photos, recipe, usual)
    if run.model_file.exists():
        begun = read_model(run.model_file)[1].preprocessing.preparation
    else:
        beton = run.folder / "data/photos.beton"
        stored = Beton(beton).catalog.preparation if beton.exists() else None
        begun = migrate.built_preparation(run.record(), stored)
    preparation = preparation_for(replace(options, fit=options.fit or begun.fit), photos, recipe, usual)
    return replace(preparation, reduced=begun.reduced, legacy=begun.legacy)


def _backbone(run: Run, recipe: Recipe, earlier: Earlier | None) -> tuple[StartingNetwork, FeatureCache]:
    splits, sources = open_splits(recipe), Sources(best_device())
    network = starting_network(recipe, splits)
    store = scoring_store(recipe, splits, network.classifier.to(sources.device), sources, ONE_PROCESS, run)
    return network, FeatureCache(store, earlier.run.features if earlier else None)


def _split(run: Run, sets: dict[str, ImageSet], options: Options) -> tuple[Recipe, Splits]:
    """A frozen backbone does without validation images if there are too few images or groups for any."""
    recipe = resolved(build_recipe(run, sets, options.overrides))
    splits = open_splits(recipe)
    if recipe.model.freeze and not len(splits.validation):
        recipe = resolved(build_recipe(run, sets, ["data.val_fraction=0", *options.overrides]))
        splits = open_splits(recipe)
    return recipe, splits


def _keep_features(cache: FeatureCache, recipe: Recipe, splits: Splits, earlier: Earlier | None) -> None:
    if recipe.model.freeze:
        cache.save(splits)
    cache.close()
    if earlier:
        found, total = cache.counts
        why = (
            "" if found else " That takes its features/, from this release, and the same backbone and --size."
        )
        note(f"{earlier.run.folder} had the features of {found:,} of the {total:,} images.{why}")


def _image_table(splits: Splits, options: Options) -> ImageTable:
    labels = options.labels and {"file": str(absolute(options.labels)), "columns": asdict(options.columns)}
    return ImageTable.of(splits, labels or None)


def _fit_heads(
    run: Run, recipe: Recipe, splits: Splits, network: StartingNetwork, cache: FeatureCache
) -> dict[str, Any]:
    """The evaluation fits the kernel head and its thresholds. The linear head is for scores such as msp."""
    classifier, device = network.classifier, network.classifier.device
    check_evaluable(recipe, splits, classifier, device)
    _announce(splits)
    if len(splits.classes) > 1:
        sample = splits.train[at_most(LINEAR_IMAGES, np.arange(len(splits.train)))]
        features, labels = cache.activations("training images", sample)["features"], splits.targets(sample)
        iterations = FEW_ITERATIONS if len(splits.classes) > MANY_CLASSES else ITERATIONS
        fit_logistic(classifier, features, torch.from_numpy(labels), 0.5 / len(labels), iterations)
    record = starting_record(network.card, splits.files.fingerprints(ONE_PROCESS), network.warnings, device)
    run.begin(recipe, record, splits.assignment)
    return evaluate_into(
        run,
        recipe,
        splits,
        classifier,
        splits.classes,
        Sources(device),
        network.warnings + data_warnings(splits),
        # Until then the run holds no work, so a build that fails can be tried with other settings.
        before_saving=partial(save_model, run.model_file, classifier, network.card),
    )


def _announce(splits: Splits) -> None:
    groups, tested = splits.groups(splits.train, splits.validation), len(splits.test_sets["id"][0])
    classes = "one class" if len(splits.classes) == 1 else f"{len(splits.classes):,} classes"
    note(f"Fitting {classes} on {counted(len(groups), 'image')}, with {tested:,} more to test on.")
    if copies := len(groups) - len(np.unique(groups)):
        note(f"Copies, crops and further photographs of one object: {copies:,}. Each object counts once.")
