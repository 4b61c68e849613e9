"""A moving average of a network's weights."""

import torch

from fastood.models.classifier import Classifier
from fastood.system.copying import copy_of


class ModelEma:
    """The weights after each step so far, the one of n steps ago weighing decay^n.

    The starting weights have no share, so a short run is not dragged back to them. BatchNorm's running
    statistics are averaged too.
    """

    def __init__(self, classifier: Classifier, decay: float) -> None:
        self.classifier, self.decay = copy_of(classifier).eval().requires_grad_(False), decay
        self._followed = classifier

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        # Listed afresh, since a module may replace a buffer where it could write into it.
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.classifier, self._followed))
        pairs = list(zip(ours, theirs, strict=True))
        if counts := [pair for pair in pairs if not pair[0].is_floating_point()]:
            torch._foreach_copy_([own for own, _ in counts], [other for _, other in counts])
        averaged, latest = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)
        torch._foreach_lerp_(averaged, latest, (1 - self.decay) / (1 - self.decay**steps_done))
