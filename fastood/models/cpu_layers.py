"""Runs a network's layers on faster kernels for the CPU. No module is changed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fastood.models import winograd
from fastood.models.fast_cnn import convolve_and_pool, normalise_and_activate
from fastood.models.fused_layers import NormaliseAndActivate, Pool, can_fuse

PLAIN = (1, 1), (1, 1), (1, 1), 1  # A stride, a padding, a dilation and groups, as nn.Conv2d gives them.


class CpuLayers(TorchFunctionMode):
    """Within this, any network's 3x3 convolutions in float32 are Winograd's wherever that gains.

    With `fuses`, `fast-cnn`'s BatchNorm and GELU are one kernel in training, and neither module is called.
    """

    def __init__(self, fuses: bool = False) -> None:
        super().__init__()
        self.fuses = fuses

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is normalise_and_activate and self.fuses and can_fuse(*args):
            return NormaliseAndActivate.apply(args[0], args[1].bias, args[1])
        if func is convolve_and_pool:
            return _convolve_and_pool(*args)
        if func is F.conv2d and args[3:] == PLAIN and (side := _tile_for(args[0], args[1], pooled=False)):
            out = winograd.convolve(*args[:2], side, False)[0]
            return out if args[2] is None else out + args[2][:, None, None]
        return func(*args, **(kwargs or {}))


def _convolve_and_pool(maps: Tensor, filters: Tensor) -> Tensor:
    if side := _tile_for(maps, filters, pooled=True):
        return winograd.convolve(maps, filters, side, True)[0]
    maps = F.conv2d(maps, filters, padding=1)
    is_ours = maps.dtype == torch.bfloat16 and min(maps.shape[2:]) > 1
    return Pool.apply(maps) if is_ours else F.max_pool2d(maps, 2)


def _tile_for(maps: Tensor, filters: Tensor, pooled: bool) -> int:
    return 0 if torch.is_autocast_enabled("cpu") else winograd.tile_for(maps, filters, pooled)
