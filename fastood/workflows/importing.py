"""Weights that were trained elsewhere, as an ordinary finished run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.models.backbones import pretrained_config, pretrained_weights, timm_commit
from fastood.models.classifier import Classifier
from fastood.models.foreign_files import read_state_dicts
from fastood.models.foreign_keys import foreign_classifier
from fastood.models.hub import Origin
from fastood.models.weights import ModelCard, read_model, save_model
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.system.environment import environment
from fastood.system.errors import InputError
from fastood.system.host import best_device, tuned_for_speed
from fastood.system.ranks import Ranks
from fastood.system.tensor_files import raw_bytes
from fastood.system.terminal import note
from fastood.workflows.class_names import output_names
from fastood.workflows.finish import check_evaluable, evaluate_into, finished_metrics, foreign_warnings
from fastood.workflows.resolving import card_of, origin_record, resolved
from fastood.workflows.start import card_for, open_splits

SAME_LOGITS = 1e-3  # Relative to the largest.


@dataclass(frozen=True, eq=False)
class Imported:
    classifier: Classifier
    card: ModelCard
    source: str  # A file, a pretrained model's name, or a module's class.
    digest: str  # Of the weights.

    @classmethod
    def of(cls, classifier: Classifier, card: ModelCard, source: str) -> "Imported":
        digest = hashlib.sha256()
        for _, tensor in sorted(classifier.state_dict().items()):
            digest.update(raw_bytes(tensor))
        return cls(classifier, card.completed_by(classifier), source, digest.hexdigest())

    def with_card(self, **changes: Any) -> "Imported":
        return replace(self, card=replace(self.card, **changes))

    def check_may_use(self, run: Run, hint: str = "") -> None:
        if run.holds_work and run.record().get("imported", {}).get("digest") != self.digest:
            message = f"{run.folder} holds a run of other weights. Choose another output. {hint}"
            raise InputError(message.strip())


def import_checkpoint(
    source: str, recipe: Recipe, classes: Sequence[str] | None = None, key: str | None = None
) -> dict[str, Any]:
    """`source` is a file, or the name of one of timm's pretrained classifiers."""
    recipe = resolved(recipe, source)
    splits = open_splits(recipe, imported=True)
    network = read_network(source, card_for(recipe, classes or splits.classes, splits.preprocessing), key)
    names = output_names(splits, network.classifier.head.out_features, classes, "--classes")
    metrics = save_imported(recipe, splits, network.with_card(classes=tuple(names)), best_device())
    note(f"Saved in {recipe.output}.")
    return metrics


def read_network(source: str, card: ModelCard, key: str | None) -> Imported:
    """The network of `card` with the weights of `source`, whose head may have another number of classes."""
    if not Path(source).exists() and pretrained_config(source):
        found = {"": pretrained_weights(source, card.origin.revision)}
        card = replace(card, origin=Origin(timm_commit(source, card.origin.revision)))
    else:
        found, source = read_state_dicts(Path(source)), str(Path(source).absolute())
        if (saved := card_of(source)) and saved.name == card.name:
            card = replace(card, origin=saved.origin)
    return Imported.of(foreign_classifier(found, source, card, key), card, source)


def network_like(model: nn.Module, given: Classifier, card: ModelCard) -> Imported:
    """`given` is `model` cut at its head. A run holds no code, so `card` must build its like."""
    subject, card = f"the {type(model).__name__} that was given", card.completed_by(given)
    classifier = foreign_classifier({"": model.state_dict()}, subject, card)
    images = torch.randn(2, 3, *card.preprocessing.crop, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours, theirs = classifier(images), given.eval()(images)
    if (ours - theirs).abs().max() > SAME_LOGITS * theirs.abs().max():
        raise InputError(
            f"With its weights, the recipe's network gives other logits than {subject}, so a saved run would "
            "too. Set model.factory to a function that builds that module."
        )
    return Imported.of(classifier, card, type(model).__name__)


def save_imported(
    recipe: Recipe, splits: Splits, network: Imported, device: torch.device, anew: bool = False
) -> dict[str, Any]:
    """Evaluate into `recipe.output`. With `anew`, a run of the same weights takes on the new settings."""
    run, classifier, card = Run(recipe.output), network.classifier, network.card
    fingerprints = splits.files.fingerprints(Ranks())

    def check_folder() -> None:
        network.check_may_use(run)
        if not (anew and run.started):
            run.check_same(recipe, fingerprints)

    with tuned_for_speed(recipe.runtime.threads):
        check_folder()
        if run.intact and not anew and read_model(run.model_file)[1] == card:
            return finished_metrics(run)
        check_evaluable(recipe, splits, classifier, device)
        with run.locked():
            check_folder()  # Again, now that no other process can begin.
            run.metrics_file.unlink(missing_ok=True)
            facts = {"data": fingerprints, "outliers": False, **environment(device, 1), **origin_record(card)}
            facts["imported"] = {"source": network.source, "digest": network.digest}
            run.begin(recipe, facts)
            run.update_record(**facts)
            save_model(run.model_file, classifier, card)
            warnings = foreign_warnings(splits)
            return evaluate_into(
                run, recipe, splits, classifier, card.classes, Sources(device), warnings, foreign=True
            )
