"""A method's keys that are measured on the starting model, such as the margins of `energy`."""

import torch
from torch import Tensor

from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.evaluation.features import FeatureStore
from fastood.methods.base import Method
from fastood.models.classifier import Classifier
from fastood.recipe import Recipe
from fastood.system.ranks import Ranks
from fastood.system.seeds import Stream, generator
from fastood.system.terminal import note

MEASURED_IMAGES = 2048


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
