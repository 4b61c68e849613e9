"""A batch's loss terms, and whether they train the head."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import accumulate

import torch
from torch import Tensor, nn

from fastood.methods.base import Forward, Method, network_passes
from fastood.methods.state import state_module
from fastood.models.classifier import Classifier
from fastood.system.errors import InputError
from fastood.system.registry import is_built_in
from fastood.training.arithmetic import Arithmetic
from fastood.training.batch_norm import SharedBatchNorm
from fastood.training.compiling import Compiled
from fastood.training.replaying import runs_user_code

Bounds = tuple[tuple[str, int, int], ...]  # Each view's name, and its first and last rows.


class Objective(nn.Module):
    """All views run in this one `forward`, as DDP with BatchNorm requires."""

    def __init__(
        self,
        classifier: Classifier,
        method: Method,
        arithmetic: Arithmetic = Arithmetic(),  # noqa: B008 (frozen)
        label_smoothing: float = 0.0,
        share_batch_norm: bool = False,
        counts: dict[str, int] | None = None,
    ) -> None:
        """`counts` are as in `Forward`."""
        super().__init__()
        self.classifier, self.loss, self.name = classifier, method.loss, method.name
        self.method = state_module(method.state(classifier.head.out_features, classifier.head.in_features))
        self.arithmetic, self.label_smoothing = arithmetic, label_smoothing
        self.share_batch_norm, self.counts = share_batch_norm, counts or {}
        self.fuses = not (share_batch_norm or runs_user_code(classifier))
        # The positions of the views that begin a pass, other than the first.
        self.first_views = list(accumulate(map(len, network_passes(method))))[:-1]
        self.compiled: Compiled | None = None

    def forward(
        self,
        images: Tensor,
        targets: Tensor,
        views: dict[str, slice],
        compiled: bool = False,
        indices: Tensor | None = None,
    ) -> dict[str, Tensor]:
        bounds = tuple((name, rows.start, rows.stop) for name, rows in views.items())
        was_training = self.classifier.training
        compute = self.compiled if compiled and self.compiled else self.terms
        terms = compute(images, targets, bounds, indices)
        if self.classifier.training != was_training:  # A loss that runs the network may have switched it.
            self.classifier.train(was_training)
        if not isinstance(terms, dict) or not terms or not all(map(_is_scalar, terms.values())):
            raise InputError(
                f"The loss of {self.name} must be a dictionary of terms, each a tensor of one value, "
                'as in {"mine": distances.mean()}.'
            )
        return terms

    def terms(
        self, images: Tensor, targets: Tensor, views: Bounds, indices: Tensor | None
    ) -> dict[str, Tensor]:
        def by_view(rows: Tensor) -> dict[str, Tensor]:
            return {name: rows[start:stop] for name, start, stop in views}

        cuts = [views[at][1] for at in self.first_views]
        with SharedBatchNorm() if self.share_batch_norm else nullcontext():
            with self.arithmetic.applied(images.device, self.fuses):
                passes = [self.classifier.features(part).float() for part in images.tensor_split(cuts)]
            logits, features = torch.cat([self.classifier.logits(each) for each in passes]), torch.cat(passes)
            if self.label_smoothing:
                targets = targets * (1 - self.label_smoothing) + self.label_smoothing / targets.shape[1]
            return self.loss(
                Forward(
                    logits=by_view(logits),
                    features=by_view(features),
                    targets=by_view(targets),
                    head=self.classifier.head,
                    state=self.method,
                    network=self.classifier,
                    indices={} if indices is None else by_view(indices),
                    counts=self.counts,
                    _images=by_view(images) if images.ndim == 4 else None,
                )
            )


def _is_scalar(term: object) -> bool:
    return isinstance(term, Tensor) and term.ndim == 0


class HeadMonitor:
    """Notes whether a loss has given the head a gradient, or has written into it.

    A plug-in's loss may leave the head alone, as a contrastive one does. It is then fitted afterwards.
    """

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
