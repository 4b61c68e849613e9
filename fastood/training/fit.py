"""A run from beginning to end: check, train, evaluate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from fastood.data.batches import TrainingBatches
from fastood.data.files import DataFiles
from fastood.data.sampler import Sampler
from fastood.data.shortcomings import data_warnings
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.data.views import needs_outliers, view_names
from fastood.evaluation.features import FeatureStore
from fastood.evaluation.finish import check_evaluable, evaluate_into, finished_metrics
from fastood.evaluation.importing import import_checkpoint
from fastood.evaluation.linear_probe import fit_linear_probe
from fastood.evaluation.results import scoring_store, without_mirror
from fastood.methods.base import Method
from fastood.methods.state import state_module
from fastood.models.building import check_input_sizes
from fastood.models.classifier import Classifier
from fastood.models.weights import save_model
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.runs.resolving import resolved
from fastood.runs.start import StartingNetwork, open_splits, starting_network, starting_record
from fastood.system.errors import InputError
from fastood.system.generators import seeded
from fastood.system.host import tuned_for_speed
from fastood.system.ranks import Ranks
from fastood.system.tensor_files import write_tensors
from fastood.system.terminal import note
from fastood.training.batch_norm import needs_sync
from fastood.training.code_changes import changed_file, check_same_code, training_code
from fastood.training.frozen import FeatureBatches, head_of, trains_on_features
from fastood.training.launch import start_accelerator
from fastood.training.loop import Trainer
from fastood.training.shared_training import take_training
from fastood.training.starting import measured_method
from fastood.training.step import Stepper
from fastood.training.stopping import StopRequest
from fastood.training.trackers import Trackers, find_trackers


def fit(recipe: Recipe) -> dict[str, Any]:
    """Train, then evaluate. A stopped run resumes from its last checkpoint, and a finished one is left alone.

    Args:
        recipe: The settings. The run's folder is its `output`.

    Returns:
        What metrics.json holds.

    Example:
        >>> metrics = fastood.fit(fastood.Recipe.from_yaml("recipe.yaml", ["optim.epochs=10"]))
    """
    return fit_with(recipe, StopRequest(), None)


def fit_with(
    recipe: Recipe, stop: StopRequest, sources: Sources | None, sharing_runs: Sequence[Run] = ()
) -> dict[str, Any]:
    """`fit`, with a stop request and sources that may outlive the run.

    If one of `sharing_runs` is trained already, this run takes its training.
    """
    if recipe.model.zero_shot:
        return start_accelerator()[1].on_first(partial(import_checkpoint, recipe.model.name, recipe))
    recipe = resolved(recipe)
    run = Run(recipe.output)
    with tuned_for_speed(recipe.runtime.threads), ExitStack() as held:
        accelerator, ranks = start_accelerator()
        held.callback(accelerator.free_memory)
        splits = open_splits(recipe, ranks=ranks)
        device, fingerprints = accelerator.device, splits.files.fingerprints(ranks)
        held.enter_context(seeded(recipe.seed, device))
        if metrics := ranks.on_first(lambda: _earlier_result(run, recipe, fingerprints)):
            return metrics

        # All that can refuse the recipe comes before the folder is made.
        _check_validation(recipe, splits)
        others = find_trackers(recipe.runtime.trackers, run.trackers)
        network = starting_network(recipe, splits)
        classifier, sources = network.classifier, sources or Sources(device)
        check_evaluable(
            recipe, splits, classifier, device, ranks, partial(_untrained_state, recipe, classifier)
        )
        method = measured_method(recipe, splits, classifier, sources)
        recipe = _with_sync_batch_norm(recipe, splits, classifier, ranks)
        batches, stepper = _training_parts(recipe, splits, classifier, method, sources, accelerator, ranks)

        metadata = starting_record(network.card, fingerprints, network.warnings, device, ranks.size)
        ranks.on_first(lambda: held.enter_context(_claimed(run, recipe, splits, metadata)))
        same_code = (other for other in sharing_runs if not changed_file(other, recipe))
        ranks.on_first(lambda: take_training(run, recipe, fingerprints, same_code))
        warnings = network.warnings + data_warnings(splits)
        _announce(splits, device, ranks, warnings)
        trackers = held.enter_context(closing(Trackers(accelerator, others, run.trackers)))
        steps = _train(
            Trainer(recipe, batches(), stepper, trackers, stop, network.card), network, method, sources
        )
        del batches, stepper
        accelerator.free_memory()  # Evaluation sizes its batches by what is free.

        log = partial(_log_results, trackers, recipe, steps)
        return evaluate_into(
            run, recipe, splits, classifier, splits.classes, sources, warnings, ranks=ranks, log=log
        )


def check_same_run(recipe: Recipe) -> None:
    """Refuses an output that holds a run of other settings, images or code."""
    if (run := Run(recipe.output)).holds_work:
        recipe = resolved(recipe)
        run.check_same(recipe, DataFiles(recipe.data, recipe.detector.calibration).fingerprints(Ranks()))
        check_same_code(run, recipe)


def _check_validation(recipe: Recipe, splits: Splits) -> None:
    keep = recipe.optim.keep
    if keep != "last" and not len(splits.validation):
        raise InputError(f"optim.keep={keep} needs validation images. Raise data.val_fraction.")
    if keep == "auroc" and not splits.val_ood:
        raise InputError(
            "optim.keep=auroc needs novel images that are in no test set. Name some: "
            "data.val_ood.NAME=FILE.beton"
        )
    if keep == "auroc" and recipe.eval.every == 0:
        raise InputError("optim.keep=auroc needs the measurements that eval.every=0 turns off. Raise that.")


def _untrained_state(recipe: Recipe, classifier: Classifier) -> torch.nn.Module:
    with torch.random.fork_rng(devices=[]):  # The run's own must not depend on the scores.
        return state_module(recipe.method.state(classifier.head.out_features, classifier.head.in_features))


def _with_sync_batch_norm(recipe: Recipe, splits: Splits, classifier: Classifier, ranks: Ranks) -> Recipe:
    """Settles runtime.sync_batch_norm if the recipe leaves it open. A stopped run goes on as it began."""
    if "sync_batch_norm" in recipe.runtime.model_fields_set:
        return recipe

    def choose() -> bool:
        run = Run(recipe.output)
        if run.holds_work:
            synced = run.recipe().runtime.sync_batch_norm
            if synced or ranks.size <= run.record()["hardware"]["processes"]:
                return synced
        batch_size = min(recipe.optim.batch_size, len(splits.train))
        return needs_sync(classifier, recipe.method, batch_size, ranks.size)

    runtime = recipe.runtime.model_copy(update={"sync_batch_norm": ranks.on_first(choose)})
    return recipe.model_copy(update={"runtime": runtime})


@contextmanager
def _claimed(run: Run, recipe: Recipe, splits: Splits, metadata: dict[str, Any]) -> Iterator[None]:
    views = list(recipe.method.views())
    metadata = metadata | {"views": view_names(views), "outliers": needs_outliers(views)}
    with run.locked():
        run.check_same(recipe, metadata["data"])  # Again, now that no other process can begin.
        run.begin(recipe, metadata, splits.assignment)
        if not run.model_file.exists():
            run.update_record(code=training_code(recipe))
        yield


def _log_results(
    trackers: Trackers, recipe: Recipe, steps: int, scores: dict[str, np.ndarray], metrics: dict[str, Any]
) -> None:
    trackers.score_histograms(scores, recipe.eval.scores, steps)
    trackers.results(metrics, steps)
    note(f"Saved in {recipe.output}.")


def _training_parts(
    recipe: Recipe,
    splits: Splits,
    classifier: Classifier,
    method: Method,
    sources: Sources,
    accelerator: Accelerator,
    ranks: Ranks,
) -> tuple[Callable[[], TrainingBatches | FeatureBatches], Stepper]:
    """The batches are put off, since a frozen backbone's features go into the run's folder."""
    views, batch_size = list(method.views()), recipe.optim.batch_size
    if not trains_on_features(recipe):
        batches = TrainingBatches(splits, views, batch_size, sources, ranks, length=recipe.optim.length)
        check_input_sizes(classifier, batches.sampler.shapes, splits.input_shape)
        stepper = Stepper(classifier, method, recipe.optim, recipe.runtime, accelerator, batches.sampler)
        return lambda: batches, stepper
    sampler = Sampler(splits, views, batch_size, ranks.rank, ranks.size)
    store = scoring_store(without_mirror(recipe), splits, classifier, sources, ranks, Run(recipe.output))
    runtime = recipe.runtime.model_copy(update={"compile": False})  # It would take longer than the training.
    stepper = Stepper(head_of(classifier), method, recipe.optim, runtime, accelerator, sampler)
    return partial(FeatureBatches, store, sampler), stepper


def _earlier_result(run: Run, recipe: Recipe, fingerprints: dict[str, str]) -> dict[str, Any] | None:
    if run.holds_work and run.record().get("imported"):
        raise InputError(
            f"{run.folder} holds imported weights. To train on from them, choose another output and set "
            f"model.init={run.folder}"
        )
    run.check_same(recipe, fingerprints)
    check_same_code(run, recipe)
    if run.model_file.exists() and (file := changed_file(run, recipe)):
        note(f"{run.folder} was trained before {file} changed. To train the new code, choose another output.")
    return finished_metrics(run) if run.intact else None


def _announce(splits: Splits, device: torch.device, ranks: Ranks, warnings: list[str]) -> None:
    processes = f" x {ranks.size}" if ranks.size > 1 else ""
    note(
        f"Training {len(splits.classes):,} classes on {device.type}{processes}: "
        f"{len(splits.train):,} images, {len(splits.validation):,} more for validation, "
        f"{len(splits.levels):,} classes held out."
    )
    known = splits.groups(splits.train, splits.validation)
    if copies := len(known) - len(np.unique(known)):
        note(f"{copies:,} of these are copies or further photographs of an object, and stay on its side.")
    for warning in warnings:
        note(f"Warning: {warning}")


def _train(trainer: Trainer, network: StartingNetwork, method: Method, sources: Sources) -> int:
    """Train to the end and save the weights. Returns the number of steps."""
    seconds = trainer.train()
    recipe, run, stepper = trainer.recipe, trainer.run, trainer.stepper
    if best := trainer.best:
        figure = "auroc" if "auroc" in best else "accuracy"
        name = f"AUROC with {best['score']}" if "auroc" in best else "accuracy"
        note(f"Keeping epoch {best['epoch']}, whose validation {name} is {best[figure]:.3f}.")
    if not stepper.head_monitor.trained:
        note("The loss does not train the head, so the head is fitted to the final features.")
        splits = trainer.batches.sampler.splits
        store = FeatureStore(network.classifier, splits, recipe.eval.batch_size, sources, trainer.ranks, None)
        fit_linear_probe(store, recipe.seed)

    def save() -> None:
        if state := stepper.method_state.state_dict():
            write_tensors(run.method_file, state, {})
        save_model(run.model_file, network.classifier, network.card)
        run.update_record(
            method=method.model_dump(mode="json"),
            steps=trainer.total_steps,
            training_seconds=round(seconds, 1),
            runtime=stepper.describe(),
            best=best or None,
        )

    trainer.ranks.on_first(save)
    return trainer.total_steps
