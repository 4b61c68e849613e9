"""Weights that were trained elsewhere, as an ordinary finished run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastood.data.overlap import data_warnings
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.evaluation.fitting import check_images_suffice
from fastood.models.backbones import pretrained_config, pretrained_weights
from fastood.models.classifier import Classifier
from fastood.models.foreign_files import StateDicts, read_state_dicts
from fastood.models.foreign_keys import foreign_classifier
from fastood.models.weights import ModelCard, read_model, save_model
from fastood.recipe import Recipe
from fastood.recipe.schema import used_scores
from fastood.reporting.page import write_run_page
from fastood.runs.folder import Run
from fastood.scores.trial import try_scores
from fastood.system.environment import environment
from fastood.system.errors import InputError
from fastood.system.host import best_device, tuned_for_speed
from fastood.system.ranks import Ranks
from fastood.system.tensor_files import raw_bytes
from fastood.system.terminal import note
from fastood.workflows.class_names import output_names
from fastood.workflows.results import save_results, score_sets, summarise
from fastood.workflows.start import model_card, open_splits

SAME_LOGITS = 1e-3  # Relative to the largest.
SEEN_VALIDATION = (
    "The upper threshold comes from a share of data.train. If the model was trained on those images, "
    "`detector` and `confusion` accept too few, and eval.tune is misled. data.val names other images."
)


@dataclass(frozen=True, eq=False)
class Imported:
    classifier: Classifier
    card: ModelCard
    source: str  # A file, a pretrained model's name, or a module's class.


def import_checkpoint(
    source: str, recipe: Recipe, classes: Sequence[str] | None = None, key: str | None = None
) -> dict[str, Any]:
    """`source` is a file, or the name of one of timm's pretrained classifiers."""
    recipe = completed_for(source, recipe)
    splits = open_splits(recipe, imported=True)
    found, origin = read_source(source)
    classifier = foreign_classifier(
        found, origin, recipe.model, splits.input_shape, len(classes or splits.classes), key
    )
    classifier.feature_length = recipe.method.feature_length()
    names = output_names(splits, classifier.head.out_features, classes, "--classes")
    card = replace(model_card(recipe, splits), classes=tuple(names))
    metrics = save_imported(recipe, splits, Imported(classifier, card, origin), best_device())
    write_run_page(recipe.output)
    note(f"Saved in {recipe.output}.")
    return metrics


def save_module(
    model: nn.Module,
    given: Classifier,
    names: Sequence[str],
    recipe: Recipe,
    splits: Splits,
    device: torch.device,
) -> dict[str, Any]:
    """`given` is `model` cut at its head. A run holds no code, so the recipe must build its like."""
    origin, shape = f"the {type(model).__name__} that was given", splits.input_shape
    classifier = foreign_classifier({"": model.state_dict()}, origin, recipe.model, shape, len(names))
    classifier.feature_length = recipe.method.feature_length()
    images = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours, theirs = classifier(images), given.eval()(images)
    if (ours - theirs).abs().max() > SAME_LOGITS * theirs.abs().max():
        raise InputError(
            f"With its weights, the recipe's network gives other logits than {origin}, so a saved run would "
            "too. Set model.factory to a function that builds that module."
        )
    card = replace(model_card(recipe, splits), classes=tuple(names))
    metrics = save_imported(recipe, splits, Imported(classifier, card, type(model).__name__), device)
    write_run_page(recipe.output)
    return metrics


def completed_for(source: str, recipe: Recipe) -> Recipe:
    """A pretrained model gives the network and its normalisation, where the recipe does not."""
    if Path(source).exists() or not (config := pretrained_config(source)):
        return recipe
    own = {
        key: tuple(getattr(config, key)) for key in ("mean", "std") if key not in recipe.data.model_fields_set
    }
    name = {} if "name" in recipe.model.model_fields_set else {"name": f"{config.architecture}.{config.tag}"}
    return recipe.model_copy(
        update={"data": recipe.data.model_copy(update=own), "model": recipe.model.model_copy(update=name)}
    )


def read_source(source: str) -> tuple[StateDicts, str]:
    """Its tensors, and its name for the run's record."""
    if not Path(source).exists() and pretrained_config(source):
        return {"": pretrained_weights(source)}, source
    return read_state_dicts(Path(source)), str(Path(source).absolute())


def save_imported(
    recipe: Recipe, splits: Splits, network: Imported, device: torch.device, anew: bool = False
) -> dict[str, Any]:
    """Evaluate into `recipe.output`. With `anew`, a run of the same weights takes on the new settings."""
    run, ranks, classifier = Run(recipe.output), Ranks(), network.classifier
    names, fingerprints = used_scores(recipe), splits.fingerprints(ranks)

    def check_folder() -> None:
        check_same_weights(run, classifier)
        if not (anew and run.started):
            run.check_same(recipe, fingerprints)

    with tuned_for_speed(recipe.runtime.threads):
        check_folder()
        if run.whole and not anew and read_model(run.model_file)[1] == network.card:
            note(f"{run.folder} is finished, and is left as it is.")
            return run.metrics()
        check_images_suffice(splits, names, recipe.eval)
        try_scores(names, classifier.head, recipe.eval, device)
        splits.verify(ranks)
        with run.locked():
            check_folder()  # Again, now that no other process can begin.
            run.metrics_file.unlink(missing_ok=True)
            facts = {"data": fingerprints, "outliers": False, **environment(device, 1)}
            facts["imported"] = {"source": network.source, "digest": _digest(classifier)}
            run.begin(recipe, facts)
            run.update_record(**facts)
            save_model(run.model_file, classifier, network.card)
            scores = score_sets(recipe, splits, classifier, network.card.classes, Sources(device), ranks, run)
            metrics = summarise(recipe, splits, scores, foreign_warnings(splits))
            warn_of_chance(metrics, len(network.card.classes))
            save_results(run, recipe, scores, metrics)
    return metrics


def check_same_weights(run: Run, classifier: Classifier, hint: str = "") -> None:
    if run.started and run.record().get("imported", {}).get("digest") != _digest(classifier):
        raise InputError(f"{run.folder} holds a run of other weights. Choose another output. {hint}".strip())


def _digest(classifier: Classifier) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(classifier.state_dict().items()):
        digest.update(raw_bytes(tensor))
    return digest.hexdigest()


def foreign_warnings(splits: Splits, trained_on_outliers: bool = False) -> list[str]:
    from_train = len(splits.validation) and splits.val_file is None
    return [SEEN_VALIDATION] * bool(from_train) + data_warnings(splits, trained_on_outliers)


def warn_of_chance(metrics: dict[str, Any], classes: int) -> None:
    """Classes in the wrong order and a wrong normalisation give no error, only this."""
    if metrics["accuracy"] < min(2 / classes, 0.6):
        metrics["warnings"].append(
            f"The accuracy, {metrics['accuracy']:.1%}, is near chance. Check the order of the classes, "
            "data.mean, data.std and the image size against those that the network was trained with."
        )
