"""`fastood.evaluate`: a network in memory, which was trained elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from fastood.data.shortcomings import data_warnings
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.evaluation.class_names import output_names
from fastood.evaluation.features import FeatureStore
from fastood.evaluation.finish import check_evaluable, evaluate_into
from fastood.evaluation.importing import network_like, save_imported
from fastood.evaluation.linear_probe import fit_linear_probe
from fastood.models.building import NoLinearHead, split_at_head
from fastood.models.classifier import Classifier
from fastood.models.scaled_heads import HeadInput, may_classify, split_at_scaled_head, with_blank_head
from fastood.recipe.schema import Recipe
from fastood.runs.resolving import resolved
from fastood.runs.start import card_for, open_splits
from fastood.system.errors import InputError
from fastood.system.host import best_device
from fastood.system.ranks import Ranks
from fastood.system.terminal import note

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
