"""Classifiers of networks that end in no plain linear layer: a cosine head, a scaled head, or no head."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fastood.models.building import probe, with_head, with_layout
from fastood.models.classifier import Classifier, trial_images
from fastood.system.copying import copy_of
from fastood.system.preparation import Shape

PRODUCTS = torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__
PROBED_IMAGES = 4
TOLERANCE = 1e-4  # Relative to the largest logit.


class Product(NamedTuple):
    features: Tensor  # [N, D]
    weight: Tensor  # [K, D]
    bias: Tensor | None


class _LastProduct(TorchFunctionMode):
    """Notes the last product of a row for each image with a matrix, in whatever module or function it is."""

    last: Product | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if len(args) > 1 and all(isinstance(each, Tensor) for each in args[:2]):
            first, second = args[:2]
            if func is F.linear and first.ndim == 2:
                self.last = Product(first, second, args[2] if len(args) > 2 else kwargs.get("bias"))
            elif func in PRODUCTS and first.ndim == second.ndim == 2:
                self.last = Product(first, second.T, None)
            elif func is F.cosine_similarity and first.shape[1:-1] == (1,):  # [N, 1, D] against [1, K, D].
                self.last = Product(first[:, 0], second.reshape(-1, second.shape[-1]), None)
        return func(*args, **kwargs)


class HeadInput(nn.Module):
    """Runs a whole network, and gives what its head was given, with `unit` at length 1."""

    def __init__(self, network: nn.Module, unit: bool) -> None:
        super().__init__()
        self.network, self.unit = network, unit

    def forward(self, images: Tensor) -> Tensor:
        with _LastProduct() as noted:
            self.network(images)
        assert noted.last is not None
        return F.normalize(noted.last.features) if self.unit else noted.last.features


def split_at_scaled_head(network: nn.Module, shape: Shape) -> Classifier | None:
    """A copy whose linear head gives the same logits, if those are a multiple of a cosine or of a product."""
    network = copy_of(network).cpu().float().eval()
    images = trial_images(shape, PROBED_IMAGES)
    with _LastProduct() as noted:
        logits = probe(network, images, "The model")
    if noted.last is None or (len(noted.last.features), len(noted.last.weight)) != logits.shape:
        return None
    features, given_weight, given_bias = noted.last
    with torch.no_grad():
        bias = torch.zeros(len(given_weight)) if given_bias is None else given_bias
        for unit, weight in product((False, True), (given_weight, F.normalize(given_weight))):
            plain = F.linear(F.normalize(features) if unit else features, weight, bias)
            scale = (plain * logits).sum() / plain.square().sum()
            if (scale * plain - logits).abs().max() <= TOLERANCE * logits.abs().max():
                head = nn.utils.skip_init(nn.Linear, weight.shape[1], weight.shape[0])
                head.load_state_dict({"weight": scale * weight, "bias": scale * bias})
                return with_layout(Classifier(HeadInput(network, unit), head), shape)
    return None


def may_classify(network: nn.Module, classes: int, shape: Shape) -> bool:
    """Whether it has an output for each class, or ends in a softmax. Either would pass for poor features."""
    images = trial_images(shape, PROBED_IMAGES)
    outputs = probe(copy_of(network).cpu().float(), images, "The model")
    sum_to_one = (
        torch.allclose(each.sum(1), torch.ones(1), atol=TOLERANCE) for each in (outputs, outputs.exp())
    )
    return outputs.shape[1] == classes or any(sum_to_one)


def with_blank_head(encoder: nn.Module, classes: int, shape: Shape) -> Classifier:
    """A copy of a module from images to features, before a head that is yet to be fitted."""
    with torch.random.fork_rng(devices=[]):  # The caller's random numbers are left alone.
        classifier = with_head(copy_of(encoder).cpu().float().eval(), "The model", classes, shape)
    for parameter in classifier.head.parameters():
        nn.init.zeros_(parameter)
    return classifier
