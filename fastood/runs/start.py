"""What a run starts from: its data and its network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from fastood.data.splits import Splits
from fastood.models.backbones import timm_commit
from fastood.models.classifier import Classifier
from fastood.models.hub import Origin
from fastood.models.hub_files import HUB
from fastood.models.weights import OWN_POOLING, ModelCard, load_weights, read_model
from fastood.recipe import Recipe
from fastood.recipe.schema import used_scores
from fastood.runs.folder import Run
from fastood.runs.resolving import normalisation_warnings, starting_origin, starting_run
from fastood.runs.splitting import splits_of
from fastood.scores.registry import needs_kernel_head
from fastood.system.environment import environment
from fastood.system.errors import InputError, listing
from fastood.system.preparation import Preprocessing
from fastood.system.ranks import ONE_PROCESS, Ranks


@dataclass(frozen=True, eq=False)
class StartingNetwork:
    classifier: Classifier
    card: ModelCard
    warnings: list[str]  # Of what it was trained to expect.


def open_splits(
    recipe: Recipe,
    imported: bool = False,
    steps: Preprocessing | None = None,
    run: Run | None = None,
    ranks: Ranks = ONE_PROCESS,
    source: Run | None = None,
) -> Splits:
    """With `steps`, an imported network keeps its input whatever files it is now given."""
    splits = splits_of(recipe, imported, steps, run, ranks, source)
    needs_no_labels = recipe.model.freeze and needs_kernel_head(used_scores(recipe))
    if len(splits.classes) < 2 and not (imported or needs_no_labels):
        cause = "data.holdout leaves" if splits.levels else f"{splits.files.train.path} has"
        raise InputError(
            f"{cause} fewer than two classes to train on. A classifier needs two or more; `fastood build` "
            "makes a detector for one, on a frozen backbone."
        )
    return splits


def card_for(recipe: Recipe, classes: Sequence[str], steps: Preprocessing) -> ModelCard:
    model, length = recipe.model, recipe.method.feature_length()
    origin = starting_origin(recipe)
    return ModelCard(
        model.name,
        model.factory,
        tuple(classes),
        steps,
        length,
        model.freeze,
        model.layers,
        origin,
        model.options,
    )


def starting_record(
    card: ModelCard, data: dict[str, str], warnings: Sequence[str], device: torch.device, processes: int = 1
) -> dict[str, Any]:
    """What run.json begins with, if no outliers are trained on. `data` has each file's fingerprint."""
    record = environment(device, processes) | {"data": data, "warnings": warnings, "outliers": False}
    origin, is_of_hub = card.origin, card.name.startswith(HUB)
    if is_of_hub or origin.revision:  # For `starting_origin`, since a run has no card until it is trained.
        record["model"] = {"revision": origin.revision, OWN_POOLING: is_of_hub and not origin.legacy_pooling}
    return record


def starting_network(recipe: Recipe, splits: Splits) -> StartingNetwork:
    """Seeds torch's generator, from which the first weights are drawn."""
    card, pretrained = card_for(recipe, splits.classes, splits.preprocessing), recipe.model.pretrained
    if recipe.model.revision and not (pretrained or card.name.startswith(HUB)):
        raise InputError(f"model.revision is for pretrained weights and {HUB} models. Leave it out.")
    if card.name == "fast-cnn" and card.frozen and not (card.factory or recipe.model.init):
        raise InputError(
            "fast-cnn has no pretrained weights to freeze. Set model.init, or model.freeze=false."
        )
    torch.manual_seed(recipe.seed)
    if run := starting_run(recipe):
        classifier, old = _from_run(run, card, recipe.model.zero_head)
        _check_hold_outs_are_new(recipe, splits, old.classes)
        card = replace(card, origin=old.origin)
    else:
        classifier = _fresh(card, pretrained, recipe.model.zero_head)
        if pretrained and not card.name.startswith(HUB):
            card = replace(card, origin=Origin(timm_commit(card.name, card.origin.revision)))
    if recipe.model.train_last:
        classifier.freeze_all_but(recipe.model.train_last)
    return StartingNetwork(classifier, card.completed_by(classifier), normalisation_warnings(recipe))


def _fresh(card: ModelCard, pretrained: bool, zero_head: bool) -> Classifier:
    classifier = card.build(pretrained)
    if zero_head:
        for parameter in classifier.head.parameters():
            torch.nn.init.zeros_(parameter)
    return classifier


def _from_run(run: Run, card: ModelCard, zero_head: bool) -> tuple[Classifier, ModelCard]:
    """Also gives that run's card."""
    try:
        run.require(run.model_file)
    except InputError as error:
        raise InputError(f"model.init: {error}") from None
    weights, old = read_model(run.model_file)
    if (old.factory or old.name) != (card.factory or card.name):
        key = "model.factory" if old.factory else "model.name"
        raise InputError(
            f"model.init: {run.folder} is another network. Set {key} to {old.factory or old.name}."
        )
    classifier = _fresh(replace(card, origin=old.origin), False, zero_head)
    # Each class that the old head knew keeps its row; any other starts afresh.
    old_rows = {name: at for at, name in enumerate(old.classes)}
    kept = [at for at, name in enumerate(card.classes) if name in old_rows]
    for key, fresh in classifier.head.state_dict(prefix="head.").items():
        # A head with `weight_norm` or `spectral_norm` also has tensors that do not go by class.
        by_class = key in weights and weights[key].shape == (len(old.classes), *fresh.shape[1:])
        if by_class and fresh.shape[:1] == (len(card.classes),):
            fresh[kept] = weights[key][[old_rows[card.classes[at]] for at in kept]]
            weights[key] = fresh.clone()
    load_weights(classifier, weights, run.model_file)
    return classifier, old


def _check_hold_outs_are_new(recipe: Recipe, splits: Splits, old_classes: tuple[str, ...]) -> None:
    """A run that has begun goes on."""
    if (seen := sorted(set(old_classes) & set(splits.levels))) and not Run(recipe.output).holds_work:
        raise InputError(
            f"model.init was trained on {listing(seen)}, so they are not novel to it. Start from a run that "
            "holds them out too, or take them out of data.holdout."
        )
