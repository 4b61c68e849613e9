"""Weights that were trained elsewhere, as an ordinary finished run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fastood.data.shortcomings import data_warnings
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.evaluation.class_names import output_names
from fastood.evaluation.finish import check_evaluable, evaluate_into, finished_metrics
from fastood.models.backbones import pretrained_config, pretrained_weights, timm_commit
from fastood.models.classifier import Classifier, trial_images
from fastood.models.foreign_files import read_metadata, read_state_dicts
from fastood.models.foreign_keys import foreign_classifier
from fastood.models.hub import Origin
from fastood.models.hub_files import HUB
from fastood.models.weights import ModelCard, read_model, save_model
from fastood.models.zero_shot import embed_classes
from fastood.recipe import Recipe
from fastood.runs.folder import Run
from fastood.runs.resolving import card_of, normalisation_warnings, resolved, size_warnings
from fastood.runs.start import card_for, open_splits, starting_record
from fastood.system.errors import InputError, listing
from fastood.system.host import best_device, tuned_for_speed
from fastood.system.names import canonical
from fastood.system.ranks import Ranks
from fastood.system.tensor_files import below_prefix, raw_bytes, read_tensors
from fastood.system.terminal import note

SAME_LOGITS = 1e-3  # Relative to the largest.


@dataclass(frozen=True, eq=False)
class Imported:
    classifier: Classifier
    card: ModelCard
    source: str  # A file, a pretrained model's name, or a module's class.
    digest: str  # Of the weights.
    warnings: Sequence[str] = ()
    guessed_order: bool = False  # Of its classes.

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
    """`source` is a file, one of timm's pretrained classifiers, or a hub model for `model.zero_shot`."""
    if source.startswith(HUB) != recipe.model.zero_shot:
        raise InputError(
            f"model.zero_shot takes a model whose name begins with {HUB}, and {source} is none."
            if recipe.model.zero_shot
            else f"{source} has no head. To make one of the classes' names, set model.zero_shot=true."
        )
    if recipe.model.zero_shot:  # Whatever network the recipe trains otherwise.
        recipe = recipe.model_copy(update={"model": recipe.model.model_copy(update={"name": source})})
    recipe = resolved(recipe, source)
    splits = open_splits(recipe, imported=True, source=_home_of(Path(source)))
    card = card_for(recipe, classes or splits.classes, splits.preprocessing)
    if recipe.model.zero_shot:
        names = output_names(splits, len(card.classes), card.classes, "--classes")
        network = _zero_shot(recipe, replace(card, classes=tuple(names), feature_length=None))
    else:
        network = read_network(source, card, key)
        outputs = network.classifier.head.out_features
        classes = classes or _recorded_classes(source, splits, outputs)
        network = network.with_card(classes=tuple(output_names(splits, outputs, classes, "--classes")))
        network = replace(network, warnings=normalisation_warnings(recipe, source), guessed_order=not classes)
    metrics = save_imported(recipe, splits, network, best_device())
    note(f"Saved in {recipe.output}.")
    return metrics


def _home_of(file: Path) -> Run | None:
    """The run whose weights or checkpoint it is, which knows the images that those have seen."""
    run, outer = Run(file.absolute().parent), Run(file.absolute().parent.parent)
    if file.name == run.model_file.name and run.started:
        return run
    return outer if run.folder == outer.checkpoints and outer.started else None


def _kept_network(path: Path) -> str | None:
    """Of one of fastood's checkpoints, the key of the weights that its run would keep."""
    try:
        tensors, metadata = read_tensors(path)
    except InputError:
        return None
    if "step" not in metadata:
        return None
    if not below_prefix("model.backbone", tensors):
        raise InputError(f"{path} has only the head of a frozen network. Import its run's model.safetensors.")
    return next(key for key in ("best.model", "average", "model") if below_prefix(key, tensors))


def _zero_shot(recipe: Recipe, card: ModelCard) -> Imported:
    warnings = [*size_warnings(recipe, card.preprocessing.crop), *normalisation_warnings(recipe)]
    with torch.random.fork_rng(devices=[]):
        classifier = card.build(pretrained=True).eval()
        card = card.completed_by(classifier)
        embed_classes(classifier.head, card.name, card.origin, card.classes, recipe.model.prompts)
    return replace(Imported.of(classifier, card, card.name), warnings=warnings)


def _recorded_classes(source: str, splits: Splits, outputs: int) -> Sequence[str] | None:
    if not Path(source).is_file():
        return None
    names = card.classes if (card := card_of(source)) else read_metadata(Path(source)).classes
    if not names:
        return None
    if len(set(names)) == len(names) == outputs and set(splits.classes) <= set(map(canonical, names)):
        return names
    note(f"Warning: {source} names the classes {listing(names, 3)}, which do not fit the data.")
    return None


def read_network(source: str, card: ModelCard, key: str | None) -> Imported:
    """The network of `card` with the weights of `source`, whose head may have another number of classes."""
    if not Path(source).exists() and pretrained_config(source):
        found = {"": pretrained_weights(source, card.origin.revision)}
        card = replace(card, origin=Origin(timm_commit(source, card.origin.revision)))
    else:
        found, source = read_state_dicts(Path(source)), str(Path(source).absolute())
        key = key or _kept_network(Path(source))
        if (saved := card_of(source)) and saved.name == card.name:
            length = card.feature_length or saved.feature_length
            card = replace(card, origin=saved.origin, feature_length=length)
    return Imported.of(foreign_classifier(found, source, card, key), card, source)


def network_like(model: nn.Module, given: Classifier, card: ModelCard) -> Imported:
    """`given` is `model` cut at its head. A run holds no code, so `card` must build its like."""
    subject, card = f"the {type(model).__name__} that was given", card.completed_by(given)
    classifier = foreign_classifier({"": model.state_dict()}, subject, card)
    images = trial_images(card.preprocessing.crop)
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
            metadata = starting_record(card, fingerprints, network.warnings, device)
            metadata["imported"] = {"source": network.source, "digest": network.digest}
            is_saved = run.intact and read_model(run.model_file)[1] == card

            def record() -> None:
                run.begin(recipe, metadata, splits.assignment)
                run.update_record(**metadata)

            if not is_saved:
                run.metrics_file.unlink(missing_ok=True)
                record()
                save_model(run.model_file, classifier, card)
            warnings = [*network.warnings, *data_warnings(splits)]
            return evaluate_into(
                *(run, recipe, splits, classifier, card.classes, Sources(device), warnings),
                foreign=not recipe.model.zero_shot,
                guessed_order=network.guessed_order,
                # A finished run stays as it is until its new results are ready.
                before_saving=record if is_saved else None,
            )
