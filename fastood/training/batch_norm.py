"""BatchNorm when a batch is shared out among processes."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fastood.methods.base import Method, network_passes
from fastood.models.classifier import Classifier
from fastood.models.fast_cnn import normalise_and_activate
from fastood.system.registry import is_built_in

# Below this many images, the noise of batch statistics costs accuracy (Wu and He, Group Normalization).
FEWEST_IMAGES = 8


def needs_sync(classifier: Classifier, method: Method, batch_size: int, ranks: int) -> bool:
    """Whether a process's share of a batch is too small for BatchNorm."""
    in_network = any(isinstance(each, nn.modules.batchnorm._BatchNorm) for each in classifier.modules())
    # A plug-in's loss may have BatchNorm of its own, as in a projection head.
    may_normalise = (in_network and not classifier.frozen) or not is_built_in(type(method))
    if ranks == 1 or not may_normalise:
        return False
    rows_per_image = [sum(view.rows_per_image for view in views) for views in network_passes(method)]
    return batch_size // ranks * min(rows_per_image) < FEWEST_IMAGES


class SharedBatchNorm(TorchFunctionMode):
    """Within this, BatchNorm in training takes its statistics over all ranks.

    It replaces the function and no module. torch's SyncBatchNorm runs on no CPU, so no test could hold it
    to one process's result, and its converter drops the activation of timm's BatchNormAct2d.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is normalise_and_activate:
            maps, norm, activation = args
            with self:  # A mode is off within the functions that it passes on.
                return activation(norm(maps))
        if func is F.batch_norm and (kwargs or {}).get("training"):
            return _shared_batch_norm(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, own: Tensor) -> Tensor:
        dist.all_reduce(total := own.clone())
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        dist.all_reduce(total := gradient.contiguous().clone())
        return total


def _shared_batch_norm(
    maps: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    values = maps.float()
    variance, mean = torch.var_mean(values, [0, *range(2, maps.ndim)], correction=0)
    # In float64, where the mean square less the squared mean does not cancel.
    own = torch.stack([torch.ones_like(mean), mean, variance]).double()
    own = torch.stack([own[0], own[1], own[2] + own[1].square()]) * (maps.numel() // len(mean))
    count, total, squares = _SumOverRanks.apply(own)
    mean = total / count
    variance = (squares / count - mean.square()).clamp_min(0)
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean.to(running_mean.dtype), momentum)
            running_var.lerp_((variance * count / (count - 1)).to(running_var.dtype), momentum)
    shape = -1, *[1] * (maps.ndim - 2)
    scale = (variance + eps).rsqrt().float() * (1 if weight is None else weight)
    result = (values - mean.float().view(shape)) * scale.view(shape)
    return (result if bias is None else result + bias.view(shape)).to(maps.dtype)
