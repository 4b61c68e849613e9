"""A faster copy of a classifier for scoring: BatchNorm folded into the convolutions, channels-last."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import fx, nn

from fastood.models.classifier import Classifier, trial_images
from fastood.models.fast_cnn import PooledConvolution, Whitening
from fastood.models.hooks import has_hooks
from fastood.system.copying import copy_of
from fastood.system.preparation import Shape

# Relative to the largest feature. TF32 convolutions differ by about 1e-3 between two equal networks.
TOLERANCE = {"cpu": 1e-4, "cuda": 5e-3}

_tracing = threading.Lock()


class _OwnThreadTracer(fx.Tracer):
    """A tracer replaces methods of `nn.Module` in the whole process. This one lets other threads through."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        """Our own layers stay modules, so that the early features are found at the same one."""
        own = isinstance(m, Whitening | PooledConvolution)
        return own or super().is_leaf_module(m, module_qualified_name)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        if threading.get_ident() != self._thread:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)


def for_scoring(classifier: Classifier, shape: Shape, device: torch.device, fold: bool = True) -> Classifier:
    """`classifier` itself is left as it is."""
    network = copy_of(classifier).to(device, torch.float32).eval().requires_grad_(False)
    if fold:
        network.backbone = _folded(network.backbone, shape, device)
    return network.placed_on(device)


def _folded(backbone: nn.Module, shape: Shape, device: torch.device) -> nn.Module:
    """Or `backbone` itself, unless the features stay the same."""
    from torch.fx.experimental.optimization import fuse

    # Folding would move or drop these hooks, and one probe need not take each of their branches.
    foldable = nn.modules.conv._ConvNd | nn.modules.batchnorm._BatchNorm
    if any(has_hooks(each) for each in backbone.modules() if isinstance(each, foldable)):
        return backbone
    probe = trial_images(shape).to(device)
    with torch.no_grad(), suppress(Exception):  # Tracing fails in many ways.
        copy = copy_of(backbone)
        with _tracing:
            traced = fx.GraphModule(copy, _OwnThreadTracer().trace(copy))
        folded = fuse(traced, inplace=True, no_trace=True).eval().requires_grad_(False)
        new, old = folded(probe), backbone(probe)
        if (new - old).abs().max() <= TOLERANCE[device.type] * old.abs().max():
            return folded
    return backbone
