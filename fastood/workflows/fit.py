"""A run from beginning to end: check, train, evaluate."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator

from fastood.data.batches import TrainingBatches
from fastood.data.overlap import data_warnings
from fastood.data.sampler import Sampler
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.data.views import needs_outliers, view_names
from fastood.evaluation.fitting import check_images_suffice
from fastood.evaluation.store import FeatureStore
from fastood.methods import Method
from fastood.models.classifier import Classifier
from fastood.models.early import EarlyLayer
from fastood.models.weights import save_model
from fastood.recipe import Recipe
from fastood.recipe.schema import used_scores
from fastood.reporting.page import write_run_page
from fastood.runs.folder import Run
from fastood.scores.registry import needs_early_features
from fastood.scores.trial import try_scores
from fastood.system.copying import copy_of
from fastood.system.environment import environment
from fastood.system.errors import InputError
from fastood.system.host import tuned_for_speed
from fastood.system.ranks import Ranks
from fastood.system.registry import is_built_in
from fastood.system.tensor_files import write_tensors
from fastood.system.terminal import note
from fastood.system.user_code import code_digest
from fastood.training.batch_norm import small_share_warning
from fastood.training.frozen import FeatureBatches, head_of, trains_on_features
from fastood.training.launch import start_accelerator
from fastood.training.loop import Trainer
from fastood.training.step import Stepper
from fastood.training.stopping import StopRequest
from fastood.training.trackers import Trackers, find_trackers
from fastood.workflows.normalisation import normalisation_warnings, with_normalisation
from fastood.workflows.results import save_results, score_sets, summarise
from fastood.workflows.start import measured_method, model_card, open_splits, starting_classifier


def fit(recipe: Recipe) -> dict[str, Any]:
    """Train, then evaluate, in `recipe.output`. Returns what metrics.json holds.

    A run that was stopped resumes from its last checkpoint, and a finished one is left alone.
    """
    return fit_with(recipe, StopRequest(), None)


def fit_with(recipe: Recipe, stop: StopRequest, sources: Sources | None) -> dict[str, Any]:
    """`fit`, with a stop request and sources that may outlive the run."""
    recipe = with_normalisation(recipe)
    splits, run, views = open_splits(recipe), Run(recipe.output), list(recipe.method.views())
    with tuned_for_speed(recipe.runtime.threads), ExitStack() as held:
        accelerator, ranks = start_accelerator()
        held.callback(accelerator.free_memory)
        device, fingerprints = accelerator.device, splits.fingerprints(ranks)
        if metrics := ranks.on_first(lambda: _finished_metrics(run, recipe, fingerprints)):
            note(f"{run.folder} is finished, and is left as it is.")
            return metrics

        # All that can refuse the recipe comes before the folder is made.
        if recipe.optim.keep == "best" and not len(splits.validation):
            raise InputError("optim.keep=best needs validation images. Raise data.val_fraction.")
        check_images_suffice(splits, used_scores(recipe), recipe.eval)
        others = find_trackers(recipe.runtime.trackers, run.trackers)
        classifier, inherited = starting_classifier(recipe, splits)
        inherited += normalisation_warnings(recipe)
        try_scores(used_scores(recipe), classifier.head, recipe.eval, device)
        if needs_early_features(used_scores(recipe)):
            EarlyLayer(copy_of(classifier).eval(), splits.input_shape)
        splits.verify(ranks)
        sources = sources or Sources(device)
        method = measured_method(recipe, splits, classifier, sources)
        make_batches, stepper = _training_parts(
            recipe, splits, classifier, method, sources, accelerator, ranks
        )

        def claim_folder() -> None:
            held.enter_context(run.locked())
            run.check_same(recipe, fingerprints)  # Again, now that no other process can begin.
            facts = {"data": fingerprints, "warnings": inherited, **environment(device, ranks.size)}
            facts |= {"views": view_names(views), "outliers": needs_outliers(views)}
            run.begin(recipe, facts | {"method_code": _method_code(recipe.method)})

        ranks.on_first(claim_folder)
        warnings = inherited + data_warnings(splits, needs_outliers(views))
        _announce(recipe, splits, classifier, device, ranks, warnings)
        trackers = held.enter_context(closing(Trackers(accelerator, others, run.trackers)))
        steps = _train(Trainer(recipe, make_batches(), stepper, trackers, stop), classifier, method)
        del make_batches, stepper
        accelerator.free_memory()  # Evaluation sizes its batches by what is free.

        scores = score_sets(recipe, splits, classifier, splits.classes, sources, ranks, run)

        def finish() -> dict[str, Any]:
            metrics = summarise(recipe, splits, scores, warnings)
            trackers.score_histograms(scores.test, recipe.eval.scores, steps)
            save_results(run, recipe, scores, metrics)
            write_run_page(run.folder)
            trackers.results(metrics, steps)
            note(f"Saved in {run.folder}.")
            return metrics

        return ranks.on_first(finish)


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
        batches = TrainingBatches(splits, views, batch_size, sources, ranks)
        return lambda: batches, Stepper(classifier, method, recipe.optim, recipe.runtime, accelerator)
    sampler = Sampler(splits, views, batch_size, ranks.rank, ranks.size)
    store = FeatureStore(
        classifier, splits, recipe.eval.batch_size, sources, ranks, Run(recipe.output).features
    )
    store.early = needs_early_features(used_scores(recipe))
    runtime = recipe.runtime.model_copy(update={"compile": False})  # It would take longer than the training.
    return partial(FeatureBatches, store, sampler), Stepper(
        head_of(classifier), method, recipe.optim, runtime, accelerator
    )


def _finished_metrics(run: Run, recipe: Recipe, fingerprints: dict[str, str]) -> dict[str, Any] | None:
    if run.started and run.record().get("imported"):
        raise InputError(
            f"{run.folder} holds imported weights. To train on from them, choose another output and set "
            f"model.init={run.folder}"
        )
    run.check_same(recipe, fingerprints)
    if run.started and run.record().get("method_code") not in (None, _method_code(recipe.method)):
        note(
            f"Warning: the file that defines {recipe.method.name} has changed since {run.folder} began. "
            "If its loss has changed, choose another output."
        )
    if run.whole and not run.report_file.exists():  # Killed between its last two files.
        write_run_page(run.folder)
    return run.metrics() if run.whole else None


def _method_code(method: Method) -> str | None:
    return None if is_built_in(type(method)) else code_digest(type(method))


def _announce(
    recipe: Recipe,
    splits: Splits,
    network: Classifier,
    device: torch.device,
    ranks: Ranks,
    warnings: list[str],
) -> None:
    processes = f" x {ranks.size}" if ranks.size > 1 else ""
    note(
        f"Training {len(splits.classes):,} classes on {device.type}{processes}: "
        f"{len(splits.train):,} images, {len(splits.validation):,} more for validation, "
        f"{len(splits.levels):,} classes held out."
    )
    batch_size = min(recipe.optim.batch_size, len(splits.train))
    small_share = small_share_warning(network, recipe.method.views(), batch_size, ranks.size)
    for warning in filter(
        None, [*warnings, not (recipe.runtime.sync_batch_norm or network.frozen) and small_share]
    ):
        note(f"Warning: {warning}")


def _train(trainer: Trainer, classifier: Classifier, method: Method) -> int:
    """Train to the end and save the weights. Returns the number of steps."""
    seconds, run, stepper = trainer.train(), trainer.run, trainer.stepper
    if best := trainer.best.facts:
        note(f"Keeping epoch {best['epoch']}, whose validation accuracy is {best['accuracy']:.3f}.")
    if trainer.ranks.first:
        if state := stepper.method_state.state_dict():
            write_tensors(run.method_file, state, {})
        save_model(run.model_file, classifier, model_card(trainer.recipe, trainer.batches.sampler.splits))
        run.update_record(
            method=method.model_dump(mode="json"),
            steps=trainer.total_steps,
            training_seconds=round(seconds, 1),
            runtime=stepper.describe(),
            best=best or None,
        )
    return trainer.total_steps
