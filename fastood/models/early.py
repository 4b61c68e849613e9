"""Features from a network's first layer, which still show what its classes have no use for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from fastood.models.classifier import Classifier
from fastood.system.errors import InputError
from fastood.system.preparation import Shape


class EarlyLayer:
    """Each channel's mean and deviation over the image, as the second convolution or linear layer gets it.

    Its input, since that stays the same when BatchNorm is folded in. `network` is in evaluation mode.
    """

    def __init__(self, network: Classifier, crop: Shape) -> None:
        probe, called = torch.zeros(2, 3, *crop, device=network.device), []
        with ExitStack() as hooks, torch.no_grad():
            for layer in network.backbone.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    hooks.enter_context(layer.register_forward_pre_hook(lambda own, _: called.append(own)))
            network.features(probe)
        if len(layers := list(dict.fromkeys(called))) < 2:
            raise InputError("This network has too few layers for early features. Choose another score.")
        self._layer = layers[1]
        with self.watched() as pooled, torch.no_grad():
            network.features(probe)
        self.width = sum(each.shape[1] for each in pooled)

    @contextmanager
    def watched(self) -> Iterator[list[Tensor]]:
        """The list is filled by a forward pass."""
        pooled: list[Tensor] = []

        def pool(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            values = inputs[0].detach()
            if isinstance(layer, nn.Conv2d):
                values = values.movedim(1, -1)
            values = values[:, None].flatten(1, -2)  # [images, places, channels]
            means = values.mean(1, keepdim=True)
            pooled.extend([means[:, 0], (values - means).square().mean(1).sqrt()])

        with self._layer.register_forward_pre_hook(pool):
            yield pooled
