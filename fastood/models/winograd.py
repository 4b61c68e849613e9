"""Winograd's convolution as an operator of torch, for float32 on the CPU."""

from typing import Any

import torch
from torch import Tensor

from fastood.kernels import winograd
from fastood.kernels.mixer import kernel_threads
from fastood.kernels.products import LANES
from fastood.models.fused_layers import as_array, empty_maps

GAIN = 1.25  # It takes over where it saves this factor, since torch's own products run a little faster.


def tile_for(maps: Tensor, filters: Tensor, pooled: bool) -> int:
    """The side of the best tiles, or 0 where torch's own convolution is as fast."""
    if maps.ndim != 4 or maps.dtype != torch.float32 or filters.dtype != torch.float32:
        return 0
    (count, inputs, height, width), outputs = map(int, maps.shape), len(filters)
    if filters.shape[1:] != (inputs, 3, 3) or inputs % LANES or outputs % LANES:
        return 0
    needed = (height - height % 2, width - width % 2) if pooled else (height, width)
    side, cost = winograd.best_tile(count, *needed, inputs, outputs)
    return side if min(needed) and GAIN * cost < count * height * width * filters.numel() else 0


def _outputs(maps: Tensor, filters: Tensor, side: int, pooled: bool) -> tuple[Tensor, Tensor]:
    """Room for the result and, if it is pooled, for where in its square each value lay."""
    count, _, height, width = maps.shape
    shape = (height // 2, width // 2) if pooled else (height, width)
    winners = maps.new_empty((count if pooled else 0, *shape, len(filters)), dtype=torch.uint8)
    return empty_maps(maps, count, len(filters), *shape), winners


def _slopes(
    maps: Tensor, filters: Tensor, slopes: Tensor, winners: Tensor, side: int, of_maps: bool, of_filters: bool
) -> tuple[Tensor, Tensor]:
    return empty_maps(maps, len(maps) if of_maps else 0, *maps.shape[1:]), torch.empty_like(filters)


# As operators of torch, so that torch.compile can step over them.
@torch.library.custom_op("fastood::convolve", mutates_args=())
def convolve(maps: Tensor, filters: Tensor, side: int, pooled: bool) -> tuple[Tensor, Tensor]:
    out, winners = _outputs(maps, filters, side, pooled)
    planes = _planes(filters.permute(2, 3, 1, 0), side)
    winograd.convolve(as_array(maps), planes, side, as_array(out), winners.numpy(), kernel_threads())
    return out, winners


@torch.library.custom_op("fastood::convolve_back", mutates_args=())
def _convolve_back(
    maps: Tensor, filters: Tensor, slopes: Tensor, winners: Tensor, side: int, of_maps: bool, of_filters: bool
) -> tuple[Tensor, Tensor]:
    map_slopes, filter_slopes = _slopes(maps, filters, slopes, winners, side, of_maps, of_filters)
    by_thread = filters.new_empty(kernel_threads(), 9 if of_filters else 0, maps.shape[1], len(filters))
    planes = _planes((filters if of_maps else filters[:0]).permute(2, 3, 0, 1), side)
    given = as_array(maps), planes, side, as_array(slopes), winners.numpy()
    winograd.convolve_back(*given, as_array(map_slopes), by_thread.numpy())
    if of_filters:
        filter_slopes.copy_(by_thread.sum(0).unflatten(0, (3, 3)).permute(3, 2, 0, 1))
    return map_slopes, filter_slopes


def _planes(filters: Tensor, side: int) -> Any:
    planes = winograd.new_planes(side, *filters.shape[2:])
    winograd.filter_planes(filters.detach().contiguous().numpy(), side, planes, kernel_threads())
    return planes


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor, int, bool], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.side = inputs[2]


def _backward(ctx: Any, slopes: Tensor, _: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
    maps, filters, winners = ctx.saved_tensors
    of_maps, of_filters = ctx.needs_input_grad[:2]
    map_slopes, filter_slopes = _convolve_back(maps, filters, slopes, winners, ctx.side, of_maps, of_filters)
    return map_slopes if of_maps else None, filter_slopes if of_filters else None, None, None


convolve.register_fake(_outputs)
_convolve_back.register_fake(_slopes)
convolve.register_autograd(_backward, setup_context=_remember)
