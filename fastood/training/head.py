"""A plug-in's loss may leave the head alone, as a contrastive one does. It is then fitted afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fastood.methods.base import Method
from fastood.models.classifier import Classifier
from fastood.system.registry import is_built_in


class HeadMonitor:
    """Notes whether a loss has given the head a gradient, or has written into it."""

    def __init__(self, classifier: Classifier, method: Method) -> None:
        # Built-in losses always train the head, and a head that its factory froze is meant to stay.
        trainable = [each for each in classifier.head.parameters() if each.requires_grad]
        self._parameters = [] if is_built_in(type(method)) else trainable
        self._trained = torch.zeros((), dtype=torch.bool, device=classifier.device)

    @property
    def trained(self) -> bool:
        """Whether it has since the last reset. For a plug-in's loss, this waits for the device."""
        return not self._parameters or bool(self._trained)

    def reset(self, trained: bool = False) -> None:
        self._trained.fill_(trained)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Goes around a batch's forward and backward passes."""
        before = [each.detach().clone() for each in self._parameters]
        yield
        for parameter, old in zip(self._parameters, before, strict=True):
            self._trained |= (parameter != old).any()
            if parameter.grad is not None:
                self._trained |= parameter.grad.any()
