"""Fits a network's whitening layer, before the first step."""

from torch import nn

from fastood.data.batches import CentreCrops
from fastood.data.sources import Streamed
from fastood.data.splits import Splits
from fastood.models.fast_cnn import Whitening
from fastood.system.ranks import Ranks

PIXELS = 1 << 20  # Far more patches than a covariance of twelve values needs.
LEAST_IMAGES, BATCH_SIZE = 64, 64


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
