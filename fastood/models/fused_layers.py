"""The CPU's kernels for pooling, and for BatchNorm with GELU, as functions that torch can differentiate."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from fastood.kernels import activation, pooling
from fastood.kernels.mixer import kernel_threads


def as_array(maps: Tensor) -> np.ndarray:
    """[images, height, width, channels], which is no copy if the maps are channels-last."""
    maps = maps.detach().permute(0, 2, 3, 1).contiguous()
    return (maps.view(torch.uint16) if maps.dtype == torch.bfloat16 else maps).numpy()


def empty_maps(like: Tensor, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last)


def _as_rows(maps: Tensor) -> np.ndarray:
    return as_array(maps).reshape(-1, maps.shape[1])


class Pool(torch.autograd.Function):
    """`max_pool2d(maps, 2)`."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        count, channels, height, width = ctx.shape = maps.shape
        out = empty_maps(maps, count, channels, height // 2, width // 2)
        ctx.winners = np.empty((count, height // 2, width // 2, channels), np.uint8)
        kernel_threads()
        pooling.pool(as_array(maps), as_array(out), ctx.winners)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slopes: Tensor) -> Tensor:
        map_slopes = empty_maps(slopes, *ctx.shape)
        pooling.unpool(as_array(slopes), ctx.winners, as_array(map_slopes))
        return map_slopes


def can_fuse(maps: Tensor, norm: nn.BatchNorm2d, following: nn.Module) -> bool:
    """Whether `NormaliseAndActivate` does what these two layers would."""
    plain = norm.training and norm.affine and norm.track_running_stats and norm.momentum is not None
    only_shifts = plain and not norm.weight.requires_grad and bool(norm.weight.all())
    is_gelu = type(following) is nn.GELU and following.approximate == "none"
    fits = maps.dtype in (torch.float32, torch.bfloat16) and maps.numel() > maps.shape[1]
    return only_shifts and is_gelu and fits


class NormaliseAndActivate(torch.autograd.Function):
    """GELU of a BatchNorm in training, whose weight is not trained. `bias` is the layer's."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, bias: Tensor, norm: Any) -> Tensor:
        rows, threads = _as_rows(maps), kernel_threads()
        sums = np.zeros((threads, 2, maps.shape[1]))
        activation.moments(rows, sums)
        offset, square = torch.from_numpy(sums.sum(0)) / len(rows)
        mean, variance = maps[0, :, 0, 0].double() + offset, (square - offset**2).clamp_min(0)
        norm.running_mean.lerp_(mean.float(), norm.momentum)
        norm.running_var.lerp_(variance.float() * (len(rows) / (len(rows) - 1)), norm.momentum)
        norm.num_batches_tracked += 1
        scale = norm.weight * (variance + norm.eps).rsqrt()
        ctx.affine, ctx.weight = torch.stack([scale, bias - mean * scale]), norm.weight
        ctx.save_for_backward(maps, bias)
        out = empty_maps(maps, *maps.shape)
        activation.activate(rows, ctx.affine.float().numpy(), _as_rows(out), threads)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, Tensor, None]:
        (maps, bias), (scale, shift) = ctx.saved_tensors, ctx.affine
        rows, threads = _as_rows(maps), kernel_threads()
        map_slopes, sums = empty_maps(maps, *maps.shape), np.zeros((threads, 2, maps.shape[1]))
        activation.activate_back(
            rows, ctx.affine.float().numpy(), _as_rows(slopes), _as_rows(map_slopes), sums
        )
        total, products = torch.from_numpy(sums.sum(0))
        # BatchNorm takes out of the slopes their mean, and their part along the normalised maps.
        along = (products - bias * total) / (len(rows) * ctx.weight**2)
        factors = scale * torch.stack([scale**0, -along * scale, along * (bias - shift) - total / len(rows)])
        activation.normalise_back(rows, factors.float().numpy(), _as_rows(map_slopes), threads)
        return map_slopes, total.to(bias.dtype), None
