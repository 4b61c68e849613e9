"""What a run starts from: its data, its network, and the settings that are measured on that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastood.data.sources import Sources
from fastood.data.splits import Splits, Subset
from fastood.evaluation.store import FeatureStore
from fastood.methods import Method
from fastood.models.backbones import timm_commit
from fastood.models.classifier import Classifier
from fastood.models.hub import Origin
from fastood.models.hub_files import HUB
from fastood.models.weights import ModelCard, load_weights, read_model
from fastood.recipe import Recipe
from fastood.recipe.schema import used_scores
from fastood.runs.folder import Run
from fastood.scores.registry import needs_kernel_head
from fastood.system.errors import InputError, listing
from fastood.system.preparation import Preprocessing
from fastood.system.ranks import Ranks
from fastood.system.seeds import Stream, generator
from fastood.system.terminal import note
from fastood.workflows.resolving import normalisation_warnings, starting_origin, starting_run

MEASURED_IMAGES = 2048


@dataclass(frozen=True, eq=False)
class StartingNetwork:
    classifier: Classifier
    card: ModelCard
    warnings: list[str]  # Of what it has seen already, or was trained to expect.


def open_splits(recipe: Recipe, imported: bool = False, steps: Preprocessing | None = None) -> Splits:
    """With `steps`, an imported network keeps its input whatever files it is now given."""
    splits = Splits(recipe.data, recipe.seed, recipe.detector.calibration, imported, steps)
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
        model.name, model.factory, tuple(classes), steps, length, model.freeze, model.layers, origin
    )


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
        classifier, old = _from_run(run, card)
        warnings = [*_already_seen(recipe, splits, run, old.classes), *normalisation_warnings(recipe)]
        return StartingNetwork(classifier, replace(card, origin=old.origin), warnings)
    classifier = card.build(pretrained)
    if pretrained and not card.name.startswith(HUB):
        card = replace(card, origin=Origin(timm_commit(card.name, card.origin.revision)))
    return StartingNetwork(classifier, card.completed_by(classifier), normalisation_warnings(recipe))


def _from_run(run: Run, card: ModelCard) -> tuple[Classifier, ModelCard]:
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
    classifier = replace(card, origin=old.origin).build()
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


def _already_seen(recipe: Recipe, splits: Splits, run: Run, old_classes: tuple[str, ...]) -> Iterator[str]:
    old = run.recipe()
    if seen := sorted(set(old_classes) & set(splits.levels)):
        yield f"model.init was trained on {listing(seen)}, which this run holds out as novel."
    record = run.record()
    same_file = record["data"].get("data.train") == splits.files.train.fingerprint
    if same_file and (recipe.data.test_fraction or 0) > (old.data.test_fraction or 0):
        yield "model.init was trained on some of this run's test images. Use its data.test_fraction."
    if splits.files.val or not len(splits.validation) or not same_file:
        return
    same_split = old.seed == recipe.seed and old.data.val_fraction >= recipe.data.val_fraction
    same_split &= old.data.test_fraction == recipe.data.test_fraction
    if old.data.val or record.get("imported"):
        yield "model.init may have been trained on this run's validation images. Name others with data.val."
    elif not same_split:
        yield (
            "model.init was trained on some of this run's validation images, so the upper threshold accepts "
            f"too few. Use its seed ({old.seed}) and data.val_fraction ({old.data.val_fraction})."
        )


def measured_method(recipe: Recipe, splits: Splits, classifier: Classifier, sources: Sources) -> Method:
    """The recipe's method, with the keys that it measures on the starting model set."""
    if not (keys := recipe.method.measured_keys()):
        return recipe.method
    store = FeatureStore(classifier, splits, recipe.eval.batch_size, sources, Ranks(), None)

    def logits_of(kind: str) -> Tensor:
        subset, parts = splits.train if kind == "known" else splits.outliers, []
        assert subset is not None
        indices = generator(recipe.seed, Stream.MARGINS).permutation(subset.indices)[:MEASURED_IMAGES]
        store.visit(kind, Subset(subset.beton, indices), lambda each: parts.append(each["features"]))
        return store.single_pass.network.logits(torch.cat(parts).to(sources.device))

    method = recipe.method.measure(logits_of)
    note(f"Measured on the starting model: {', '.join(f'{key} {getattr(method, key):.2f}' for key in keys)}.")
    return method
