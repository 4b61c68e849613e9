"""Evaluation by itself: of a finished run, or of a network that was trained elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastood.data.shortcomings import data_warnings
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.evaluation.store import FeatureStore
from fastood.models.building import NoLinearHead, split_at_head
from fastood.models.classifier import Classifier
from fastood.models.scaled_heads import HeadInput, may_classify, split_at_scaled_head, with_blank_head
from fastood.models.weights import load_model
from fastood.recipe.keys import differences, marks_of
from fastood.recipe.reading import apply_overrides
from fastood.recipe.schema import Recipe, import_plugins, used_scores
from fastood.runs.finding import find_runs
from fastood.runs.folder import Run
from fastood.runs.plugins import load_scores, method_state
from fastood.system.errors import InputError, TrainingError, listing
from fastood.system.host import best_device, tuned_for_speed
from fastood.system.ranks import Ranks
from fastood.system.settings import Mark
from fastood.system.terminal import note
from fastood.training.head import fit_linear_probe
from fastood.workflows.class_names import output_names
from fastood.workflows.finish import check_evaluable, evaluate_into
from fastood.workflows.importing import network_like, save_imported
from fastood.workflows.kept_thresholds import calibrated_overrides
from fastood.workflows.resolving import resolved
from fastood.workflows.start import card_for, open_splits

DISTANCE_SCORES = "knn", "mahalanobis", "mahalanobis_norm", "rmds", "rmds_norm"  # They read no logit.
NO_HEAD = (
    "The model's output must be that of one nn.Linear or of a cosine head, with no softmax after it and no "
    "second head beside it. If its outputs are features, pass encoder=True."
)


def evaluate(
    model: nn.Module,
    recipe: Recipe,
    classes: Sequence[str] | None = None,
    device: str | torch.device | None = None,
    *,
    save: bool = False,
    encoder: bool | None = None,
) -> dict[str, Any]:
    """Evaluate a network that was trained elsewhere. The module is left as it is.

    Args:
        model: A module from normalised images to logits, from a linear or a cosine head, or to features.
        recipe: Gives the data, its normalisation and the scores.
        classes: The names of the logits, in order. By default they follow `Loader.classes`.
        device: By default a GPU, if there is one.
        save: Write a run to `recipe.output`. `model.name` or `model.factory` must build the same network.
        encoder: Whether `model` gives features, on which a linear probe is then fitted to `data.train`.
            By default that is taken to be so where its outputs cannot be logits.

    Returns:
        What metrics.json holds.

    Example:
        >>> metrics = fastood.evaluate(network, fastood.Recipe.from_yaml("recipe.yaml"))
    """
    recipe, device = resolved(recipe), best_device(device)
    splits = open_splits(recipe, imported=True)
    if encoder and classes:
        raise InputError("`classes` names logits, and an encoder has none. Leave it out.")
    classifier = None if encoder else _with_own_head(model, recipe, splits, bool(classes) or encoder is False)
    if save and (classifier is None or isinstance(classifier.backbone, HeadInput)):
        raise InputError(
            "A saved run needs a network whose last layer is a plain nn.Linear. Leave `save` out."
        )
    guessed_order = classifier is not None and not classes
    if classifier is None:
        with torch.inference_mode(False), torch.enable_grad():  # Or the probe would stay at zero.
            classifier, classes = _with_linear_probe(model, recipe, splits, device), splits.classes
    names = output_names(splits, classifier.head.out_features, classes, "`classes`")
    if save:
        network = network_like(model, classifier, card_for(recipe, names, splits.preprocessing))
        return save_imported(recipe, splits, replace(network, guessed_order=not classes), device)
    check_evaluable(recipe, splits, classifier, device)
    warnings = data_warnings(splits)
    return evaluate_into(
        None,
        recipe,
        splits,
        classifier,
        names,
        Sources(device),
        warnings,
        foreign=True,
        guessed_order=guessed_order,
    )


def _with_own_head(model: nn.Module, recipe: Recipe, splits: Splits, gives_logits: bool) -> Classifier | None:
    """None for an encoder."""
    shape, classes = splits.input_shape, len(splits.classes)
    try:
        classifier = split_at_head(model, None, shape)
    except NoLinearHead:
        if (scaled := split_at_scaled_head(model, shape)) is None:
            if gives_logits or may_classify(model, classes, shape):
                raise NoLinearHead(NO_HEAD) from None
            return None
        classifier = scaled
    try:
        if not gives_logits:
            output_names(splits, classifier.head.out_features, None, "`classes`")
    except InputError as error:  # Its last layer may be a projection, or a head for other classes.
        if not set(recipe.eval.scores) <= set(DISTANCE_SCORES):
            raise InputError(f"{error} If its outputs are features, pass encoder=True.") from None
        return None
    return classifier


def _with_linear_probe(
    encoder: nn.Module, recipe: Recipe, splits: Splits, device: torch.device
) -> Classifier:
    if not len(splits.train):
        raise InputError("The model gives features, which are judged by the training images. Set data.train.")
    classifier = with_blank_head(encoder, len(splits.classes), splits.input_shape).to(device)
    note(
        f"The model's {classifier.head.in_features:,} outputs are taken as features, and get a linear probe."
    )
    store = FeatureStore(classifier, splits, recipe.eval.batch_size, Sources(device), Ranks(), None)
    fit_linear_probe(store, recipe.seed)
    return classifier


def evaluate_runs(
    folder: Path, overrides: Sequence[str], trust_code: bool, fresh_thresholds: bool = False
) -> Iterator[dict[str, Any]]:
    """Evaluate a run again, or each run below a folder, going on past one that fails."""
    import_plugins(apply_overrides({}, overrides))  # Those that the user has typed need no trust.
    sources = Sources(best_device())

    def new_recipe(run: Run) -> Recipe:
        calibrated = () if fresh_thresholds else calibrated_overrides(run)
        return _new_recipe(run, [*calibrated, *overrides], trust_code)

    if (alone := Run(folder)).started or not folder.is_dir():
        alone.require(alone.model_file)
        yield _evaluate_run(alone, new_recipe(alone), sources, trust_code, fresh_thresholds)
        return
    runs, unfinished = find_runs([folder], lambda run: run.model_file.exists())
    recipes = list(map(new_recipe, runs))  # Any refusal comes before the work.
    if unfinished:
        note(f"Left out as unfinished: {listing(run.folder for run in unfinished)}.")
    faults = []
    for number, (run, recipe) in enumerate(zip(runs, recipes, strict=True), 1):
        note(f"Run {number} of {len(runs)}: {run.folder}")
        try:
            yield _evaluate_run(run, recipe, sources, trust_code, fresh_thresholds)
        except (InputError, TrainingError) as error:
            faults.append((run.folder, error))
    if faults:
        kind = InputError if all(isinstance(error, InputError) for _, error in faults) else TrainingError
        reasons = [f"{path}: {error}" for path, error in faults]
        raise kind("\n".join([f"{len(faults):,} of {len(runs):,} runs were not evaluated.", *reasons]))


def _new_recipe(run: Run, overrides: Sequence[str], trust_code: bool) -> Recipe:
    trained = run.recipe()
    try:
        recipe = run.recipe(overrides)
    except InputError as error:  # An override may name a score or key of a plug-in that is not loaded yet.
        if not trained.plugins:
            raise
        if not trust_code:
            raise InputError(f"{error}\nThe run's plug-ins are imported only with --trust-code.") from None
        import_plugins({"plugins": trained.plugins})
        recipe = run.recipe(overrides)
    # The run's own plug-ins stay listed, since a detector may need them.
    plugins = tuple(dict.fromkeys([*recipe.plugins, *trained.plugins]))
    load_scores(used_scores(recipe), plugins, run.folder, trust_code)
    recipe = run.recipe(overrides).model_copy(update={"plugins": plugins})  # Now with their keys checked.
    changed = differences(run.recipe(), recipe)
    if fixed := [key for key in changed if Mark.REEVALUABLE not in marks_of(Recipe, key)]:
        raise InputError(
            f"{listing(fixed)} cannot change after training. `fastood eval` takes eval.*, detector.*, "
            "plugins, the test and validation sets, data.ood_groups, data.keep_copies, data.source and new "
            "paths for moved files."
        )
    return recipe


def _evaluate_run(
    run: Run, recipe: Recipe, sources: Sources, trust_code: bool, fresh_thresholds: bool
) -> dict[str, Any]:
    with run.locked(), tuned_for_speed(recipe.runtime.threads):
        classifier, card = load_model(run.model_file, trust_code)
        record = run.record()
        imported = "imported" in record
        splits = open_splits(recipe, imported, card.preprocessing if imported else None, run)
        fingerprints = splits.files.fingerprints(Ranks())
        if imported:
            output_names(splits, len(card.classes), card.classes, f"The network of {run.folder}")
        else:
            _check_same_training_data(record["data"], fingerprints)
            if recipe.optim.keep == "auroc":
                _check_unseen(record["data"], fingerprints)
        state = method_state(run, classifier.head, used_scores(recipe))
        check_evaluable(recipe, splits, classifier, sources.device, method_state=state)
        warnings = data_warnings(splits)
        warnings = [*record.get("warnings", []), *warnings, *_other_test_files(record["data"], fingerprints)]
        changes = _detector_changes(run, recipe)
        foreign = imported and not recipe.model.zero_shot
        metrics = evaluate_into(
            run,
            recipe,
            splits,
            classifier,
            card.classes,
            sources,
            warnings,
            foreign=foreign,
            fresh_thresholds=fresh_thresholds,
        )
    for change in changes:
        note(change)
    return metrics


def _check_same_training_data(then: dict[str, str], now: dict[str, str]) -> None:
    """Another file would split differently, and thresholds would be fitted on trained images."""
    if other := [key for key in ("data.train", "data.outliers") if now.get(key) != then.get(key)]:
        raise InputError(
            f"{other[0]} is not the file that this run was trained with. Point {other[0]} at that one; "
            "for other outliers to set the domain threshold, use detector.calibration."
        )
    if "data.val" in then and "data.val" not in now:
        raise InputError(
            "This run was trained on all of data.train, so it needs data.val. Name a file for that."
        )


def _check_unseen(then: dict[str, str], now: dict[str, str]) -> None:
    choosers = {each for key, each in then.items() if key.startswith("data.val_ood.")}
    if seen := [key for key, each in now.items() if key.startswith("data.ood.") and each in choosers]:
        raise InputError(f"{seen[0]} chose this run's epoch, so it is no test of it. Leave it out.")


def _other_test_files(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return [
        f"{key} is not the file that this run began with, so its figures are of other images."
        for key in now
        if then.get(key, now[key]) != now[key] and key.startswith(("data.test", "data.ood.", "data.shifted."))
    ]


def _detector_changes(run: Run, recipe: Recipe) -> list[str]:
    """Each evaluation starts from the run's recipe, so it can undo the last one's overrides."""
    try:
        old = dict(run.metrics()["settings"]["detector"])
    except (InputError, KeyError, TypeError, ValueError, AttributeError):  # They may be missing or damaged.
        return []
    new = recipe.detector.model_dump(mode="json")
    changes = [f"detector.{key} from {old.get(key)} to {new[key]}" for key in new if old.get(key) != new[key]]
    return [f"The run's detector changes: {', '.join(changes)}."] if changes else []
