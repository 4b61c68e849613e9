"""Features from a network's first layers, which still show what its classes have no use for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from fastood.models.classifier import Classifier
from fastood.system.errors import InputError
from fastood.system.preparation import Shape

LAYERS = slice(1, 4)  # Of the convolutions and linear layers, as they are called. The first is given pixels.


class EarlyLayers:
    """Each channel's mean and deviation over the image, at the inputs of some layers.

    Inputs, since those stay the same when BatchNorm is folded in.
    """

    def __init__(self, network: Classifier, crop: Shape) -> None:
        probe, called = torch.zeros(2, 3, *crop, device=network.device), []
        with ExitStack() as hooks, torch.no_grad():
            for layer in network.backbone.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    hooks.enter_context(
                        layer.register_forward_pre_hook(lambda layer, _: called.append(layer))
                    )
            network.features(probe)
        if not (layers := list(dict.fromkeys(called))[LAYERS]):
            raise InputError("This network has too few layers for early features. Choose another score.")
        self.layers = layers
        with self.watched() as pooled, torch.no_grad():
            network.features(probe)
        self.width = sum(each.shape[1] for each in pooled)

    @contextmanager
    def watched(self) -> Iterator[list[Tensor]]:
        """The list is filled by a forward pass."""
        pooled: list[Tensor] = []

        def pool(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            values = inputs[0].detach()
            values = (values.movedim(1, -1) if isinstance(layer, nn.Conv2d) else values)[:, None].flatten(
                1, -2
            )
            pooled.extend([values.mean(1), values.var(1, correction=0).sqrt()])

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(pool))
            yield pooled
