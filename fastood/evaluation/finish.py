"""How training, building and importing all end: the network is evaluated into its run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.evaluation.class_names import order_warnings
from fastood.evaluation.examples import examples_of
from fastood.evaluation.fitting import check_images_suffice
from fastood.evaluation.kept_thresholds import Kept, kept_thresholds
from fastood.evaluation.results import save_results, score_sets, summarise
from fastood.metrics.ood import ID
from fastood.models.classifier import Classifier
from fastood.models.early import check_early_features
from fastood.recipe import Recipe
from fastood.recipe.schema import used_scores
from fastood.reporting.page import write_run_page
from fastood.runs.folder import Run
from fastood.scores.registry import extra_activations
from fastood.scores.scorer import MethodState
from fastood.scores.trial import try_scores
from fastood.system.errors import InputError
from fastood.system.ranks import ONE_PROCESS, Ranks
from fastood.system.terminal import note

# Takes the test images' scores and the metrics.
Log = Callable[[dict[str, np.ndarray], dict[str, Any]], None]


def check_evaluable(
    recipe: Recipe,
    splits: Splits,
    classifier: Classifier,
    device: torch.device,
    ranks: Ranks = ONE_PROCESS,
    method_state: MethodState | None = None,
) -> None:
    """Refuses now what would fail after the work."""
    names = used_scores(recipe)
    splits.files.verify(ranks)
    splits.find_copies()
    check_images_suffice(splits, names, recipe.eval)
    try_scores(names, classifier.head, recipe.eval, device, method_state)
    if "early_features" in extra_activations(names):
        check_early_features(classifier, splits.input_shape)


def evaluate_into(
    run: Run | None,
    recipe: Recipe,
    splits: Splits,
    classifier: Classifier,
    classes: Sequence[str],
    sources: Sources,
    warnings: list[str],
    *,
    foreign: bool = False,
    guessed_order: bool = False,
    fresh_thresholds: bool = False,
    ranks: Ranks = ONE_PROCESS,
    log: Log | None = None,
    before_saving: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """Returns what metrics.json holds. The caller has the lock of `run`; without one, nothing is written.

    A `foreign` network was trained elsewhere, and its classes or its input may be other than we think. With
    `guessed_order`, nobody has named its classes, so results that another order fits far better are refused.
    """
    scores = score_sets(recipe, splits, classifier, classes, sources, ranks, run)

    def conclude() -> dict[str, Any]:
        kept = kept_thresholds(run, recipe, splits, scores) if run and not fresh_thresholds else Kept()
        metrics = summarise(recipe, splits, scores, list(warnings), kept)
        if foreign:
            labels, given = (scores.test[key][scores.test["set"] == ID] for key in ("label", "prediction"))
            metrics["warnings"] += _chance_warnings(metrics["accuracy"], len(classes))
            better = order_warnings(classes, labels, given)
            if better and guessed_order:
                raise InputError(f"{better[0]} To keep the present order, list that.")
            metrics["warnings"] += better
        if run:
            is_moved = kept.metadata.get("other_known_images") and run.examples_file.exists()
            examples = run.examples() if is_moved else examples_of(splits, classifier, scores)
            if before_saving:
                before_saving()
            save_results(run, recipe, scores, examples, metrics, kept)
            write_run_page(run.folder)
        if log:
            log(scores.test, metrics)
        return metrics

    return ranks.on_first(conclude)


def finished_metrics(run: Run) -> dict[str, Any]:
    """Of a run that is left as it is, except for what a kill between its last files left undone."""
    run.settle()
    if not run.report_file.exists():
        write_run_page(run.folder)
    note(f"{run.folder} is finished, and is left as it is.")
    return run.metrics()


def _chance_warnings(accuracy: float, classes: int) -> list[str]:
    """Classes in the wrong order and a wrong normalisation give no error, only this."""
    if accuracy >= min(2 / classes, 0.6):
        return []
    return [
        f"The accuracy, {accuracy:.1%}, is near chance. Check the order of the classes, "
        "data.mean, data.std and the image size against those that the network was trained with."
    ]
