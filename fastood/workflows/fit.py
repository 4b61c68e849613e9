"""A run from beginning to end: check, train, evaluate."""

from contextlib import ExitStack, closing
from typing import Any

import torch

from fastood.data.batches import TrainingBatches
from fastood.data.overlap import data_warnings
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.data.views import needs_outliers, view_names
from fastood.evaluation.fitting import check_images_suffice
from fastood.methods import Method
from fastood.models.classifier import Classifier
from fastood.models.weights import save_model
from fastood.recipe import Recipe
from fastood.reporting.page import write_run_page
from fastood.runs.folder import Run
from fastood.scores.trial import try_scores
from fastood.system.environment import environment
from fastood.system.errors import InputError
from fastood.system.host import tuned_for_speed
from fastood.system.ranks import Ranks
from fastood.system.registry import is_built_in
from fastood.system.tensor_files import write_tensors
from fastood.system.terminal import note
from fastood.system.user_code import code_digest
from fastood.training.batch_norm import small_share_warning
from fastood.training.launch import start_accelerator
from fastood.training.loop import Trainer
from fastood.training.step import Stepper
from fastood.training.stopping import StopRequest
from fastood.training.trackers import Trackers, find_trackers
from fastood.workflows.results import save_results, score_sets, summarise
from fastood.workflows.start import measured_method, model_card, open_splits, starting_classifier


def fit(recipe: Recipe) -> dict[str, Any]:
    """Train, then evaluate, in `recipe.output`. Returns what metrics.json holds.

    A run that was stopped resumes from its last checkpoint, and a finished one is left alone.
    """
    return fit_with(recipe, StopRequest(), None)


def fit_with(recipe: Recipe, stop: StopRequest, sources: Sources | None) -> dict[str, Any]:
    """`fit`, with a stop request and sources that may outlive the run."""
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
        check_images_suffice(splits, [*recipe.eval.scores, recipe.detector.score], recipe.eval)
        others = find_trackers(recipe.runtime.trackers, run.trackers)
        classifier, inherited = starting_classifier(recipe, splits)
        try_scores([*recipe.eval.scores, recipe.detector.score], classifier.head, recipe.eval, device)
        splits.verify(ranks)
        sources = sources or Sources(device)
        batches = TrainingBatches(splits, views, recipe.optim.batch_size, sources, ranks)
        method = measured_method(recipe, splits, classifier, sources)
        stepper = Stepper(classifier, method, recipe.optim, recipe.runtime, accelerator)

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
        steps = _train(Trainer(recipe, batches, stepper, trackers, stop), method)
        del batches, stepper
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
    if run.finished and not run.report_file.exists():  # Killed between its last two files.
        write_run_page(run.folder)
    return run.metrics() if run.finished else None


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
    for warning in filter(None, [*warnings, not recipe.runtime.sync_batch_norm and small_share]):
        note(f"Warning: {warning}")


def _train(trainer: Trainer, method: Method) -> int:
    """Train to the end and save the weights. Returns the number of steps."""
    seconds, run, stepper = trainer.train(), trainer.run, trainer.stepper
    if best := trainer.best.facts:
        note(f"Keeping epoch {best['epoch']}, whose validation accuracy is {best['accuracy']:.3f}.")
    if trainer.ranks.first:
        if state := stepper.method_state.state_dict():
            write_tensors(run.method_file, state, {})
        save_model(
            run.model_file, stepper.classifier, model_card(trainer.recipe, trainer.batches.sampler.splits)
        )
        run.update_record(
            method=method.model_dump(mode="json"),
            steps=trainer.total_steps,
            training_seconds=round(seconds, 1),
            runtime=stepper.describe(),
            best=best or None,
        )
    return trainer.total_steps
