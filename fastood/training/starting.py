"""What is fitted to the data before the first step: the margins of `energy`, and a whitening layer."""

import torch
from torch import nn

from fastood.data.batches import CentreCrops
from fastood.data.sources import Sources, Streamed
from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.evaluation.features import FeatureStore
from fastood.methods.base import Method
from fastood.methods.outliers import energy, measured_keys
from fastood.models.classifier import Classifier
from fastood.models.fast_cnn import Whitening
from fastood.recipe import Recipe
from fastood.system.ranks import Ranks
from fastood.system.seeds import Stream, generator
from fastood.system.terminal import note

MEASURED_IMAGES = 2048
PIXELS = 1 << 20  # Far more patches than a covariance of twelve values needs.
LEAST_IMAGES, BATCH_SIZE = 64, 64


def measured_method(recipe: Recipe, splits: Splits, classifier: Classifier, sources: Sources) -> Method:
    """Returns the recipe's method, with each `auto` margin set to the starting model's mean energy."""
    if not (keys := measured_keys(recipe.method)):
        return recipe.method
    store = FeatureStore(classifier, splits, recipe.eval.batch_size, sources, Ranks(), None)

    def mean_energy(key: str) -> float:
        title, subset = ("known", splits.train) if key == "m_in" else ("outliers", splits.outliers)
        assert subset is not None
        indices = generator(recipe.seed, Stream.MARGINS).permutation(subset.indices)[:MEASURED_IMAGES]
        parts = [each["features"] for each in store.collect(title, Subset(subset.beton, indices))]
        return energy(store.single_pass.network.logits(torch.cat(parts).to(sources.device))).mean().item()

    margins = {key: mean_energy(key) for key in keys}
    note(f"Measured on the starting model: {', '.join(f'{key} {margins[key]:.2f}' for key in keys)}.")
    return recipe.method.model_copy(update=margins)


def fit_whitening(network: nn.Module, splits: Splits, ranks: Ranks) -> None:
    """On training images as evaluation sees them, so that all methods start from the same network."""
    for layer in network.modules():
        if isinstance(layer, Whitening) and not layer.fitted:
            wanted = max(LEAST_IMAGES, PIXELS // (splits.input_shape[0] * splits.input_shape[1]))
            spread = splits.train.indices[:: max(1, len(splits.train) // wanted)]
            source = Streamed(splits.train.beton, device := layer.weight.device)
            batches = CentreCrops(splits, BATCH_SIZE, device).batches(source, spread)
            layer.fit(batch.images for batch in batches)
            ranks.copy_from_first([layer.weight])
