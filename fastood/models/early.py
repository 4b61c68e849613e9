"""Features from a network's first layer, which still show what its classes have no use for."""

from contextlib import ExitStack
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from fastood.models.classifier import Classifier
from fastood.system.copying import copy_of
from fastood.system.errors import InputError
from fastood.system.preparation import Shape

# Of the forward pass that this thread is in, so that threads can share a network.
_pooled: ContextVar[list[Tensor]] = ContextVar("pooled")


class WithEarlyFeatures(nn.Module):
    """Images to `features` and `early_features`. It takes over `network`, which is in evaluation mode.

    The early features are each channel's mean and deviation over the image, as the second convolution or
    linear layer gets it: its input, since that stays the same when BatchNorm is folded in.
    """

    def __init__(self, network: Classifier, crop: Shape) -> None:
        super().__init__()
        if (layer := second_layer(network, crop)) is None:
            raise InputError("This network has too few layers for early features. Choose another score.")
        layer.register_forward_pre_hook(_pool)
        self.network = network

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        pooled: list[Tensor] = []
        token = _pooled.set(pooled)
        try:
            features = self.network.features(images)
        finally:
            _pooled.reset(token)
        return {"features": features, "early_features": torch.cat(pooled, 1)}


def check_early_features(classifier: Classifier, crop: Shape) -> None:
    WithEarlyFeatures(copy_of(classifier).eval(), crop)


def second_layer(network: Classifier, crop: Shape) -> nn.Module | None:
    """Of the convolutions and linear layers, in the order of their calls."""
    called: list[nn.Module] = []
    with ExitStack() as hooks, torch.no_grad():
        for layer in network.backbone.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(lambda own, _: called.append(own)))
        network.features(torch.zeros(2, 3, *crop, device=network.device))
    layers = list(dict.fromkeys(called))
    return layers[1] if len(layers) > 1 else None


def _pool(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if (pooled := _pooled.get(None)) is None:
        return
    values = inputs[0].detach()
    if isinstance(layer, nn.Conv2d):
        values = values.movedim(1, -1)
    values = values[:, None].flatten(1, -2)  # [images, places, channels]
    means = values.mean(1, keepdim=True)
    pooled.extend([means[:, 0], (values - means).square().mean(1).sqrt()])
