"""A batch's loss terms."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from fastood.data.views import view_names
from fastood.methods.base import Forward, Method
from fastood.models.classifier import Classifier
from fastood.system.errors import InputError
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
    ) -> None:
        super().__init__()
        self.classifier, self.loss, self.name = classifier, method.loss, method.name
        self.method = _module_of(method.state(classifier.head.out_features, classifier.head.in_features))
        self.arithmetic, self.label_smoothing = arithmetic, label_smoothing
        self.share_batch_norm = share_batch_norm
        self.fuses = not (share_batch_norm or runs_user_code(classifier))
        views = method.views()
        self.joins_previous = {
            name: view.joins_previous for name, view in zip(view_names(views), views, strict=True)
        }
        self.compiled: Compiled | None = None

    def forward(
        self, images: Tensor, targets: Tensor, views: dict[str, slice], compiled: bool = False
    ) -> dict[str, Tensor]:
        bounds = tuple((name, rows.start, rows.stop) for name, rows in views.items())
        terms = (self.compiled if compiled and self.compiled else self.terms)(images, targets, bounds)
        if not isinstance(terms, dict) or not terms or not all(map(_is_scalar, terms.values())):
            raise InputError(
                f"The loss of {self.name} must be a dictionary of terms, each a tensor of one value, "
                'as in {"mine": distances.mean()}.'
            )
        return terms

    def terms(self, images: Tensor, targets: Tensor, views: Bounds) -> dict[str, Tensor]:
        cuts = [start for name, start, _ in views[1:] if not self.joins_previous[name]]
        with SharedBatchNorm() if self.share_batch_norm else nullcontext():
            with self.arithmetic.applied(images.device, self.fuses):
                passes = [self.classifier.features(part).float() for part in images.tensor_split(cuts)]
            logits, features = torch.cat([self.classifier.logits(each) for each in passes]), torch.cat(passes)
            if self.label_smoothing:
                targets = targets * (1 - self.label_smoothing) + self.label_smoothing / targets.shape[1]
            return self.loss(
                Forward(
                    logits={name: logits[start:stop] for name, start, stop in views},
                    features={name: features[start:stop] for name, start, stop in views},
                    targets={name: targets[start:stop] for name, start, stop in views},
                    head=self.classifier.head,
                    state=self.method,
                )
            )


def _is_scalar(term: object) -> bool:
    return isinstance(term, Tensor) and term.ndim == 0


def _module_of(state: dict[str, Any]) -> nn.Module:
    if not isinstance(state, dict) or not all(
        isinstance(each, Tensor | nn.Module) for each in state.values()
    ):
        raise InputError("A method's state() must return a dictionary of parameters, tensors and modules.")
    module = nn.Module()
    for name, value in state.items():
        if isinstance(value, nn.Parameter | nn.Module):
            setattr(module, name, value)
        else:
            module.register_buffer(name, value)
    return module
