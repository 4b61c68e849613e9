"""Any network's 3x3 convolutions on the CPU, by the kernel that needs fewer multiplications."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fastood.kernels import winograd
from fastood.kernels.mixer import kernel_threads
from fastood.kernels.products import LANES
from fastood.models.fast_cnn import convolve_and_pool

# Below these, transforming the filters, or tiles that lie mostly beyond the map, cost more than is saved.
LEAST_TILES, LEAST_SIDE = 48, 3


class WinogradConvolutions(TorchFunctionMode):
    """Within this, the convolutions that gain by it are replaced. No module is changed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is convolve_and_pool and _gains(*args):
            return _convolve(*args, True)[0]
        # The arguments as nn.Conv2d gives them: a stride, a padding and a dilation of 1, and one group.
        if func is F.conv2d and args[3:] == ((1, 1), (1, 1), (1, 1), 1) and _gains(*args[:2]):
            out = _convolve(*args[:2], False)[0]
            return out if args[2] is None else out + args[2][:, None, None]
        return func(*args, **(kwargs or {}))


def _gains(maps: Tensor, filters: Tensor) -> bool:
    if maps.ndim != 4 or maps.dtype != torch.float32 or filters.dtype != torch.float32:
        return False
    count, inputs, height, width = maps.shape
    tiles = count * -(-height // winograd.TILE) * -(-width // winograd.TILE)
    fits = filters.shape[1:] == (inputs, 3, 3) and inputs % LANES == 0 and len(filters) % LANES == 0
    return fits and tiles >= LEAST_TILES and min(height, width) >= LEAST_SIDE


def _outputs(maps: Tensor, filters: Tensor, pooled: bool) -> tuple[Tensor, Tensor]:
    """Room for the result and, if it is pooled, for where in its square each value lay."""
    count, _, height, width = maps.shape
    shape = (height // 2, width // 2, len(filters)) if pooled else (height, width, len(filters))
    winners = maps.new_empty((count if pooled else 0, *shape), dtype=torch.uint8)
    out = torch.empty(count, shape[2], *shape[:2], dtype=maps.dtype, memory_format=torch.channels_last)
    return out, winners


def _slopes(
    maps: Tensor, filters: Tensor, slopes: Tensor, winners: Tensor, of_maps: bool
) -> tuple[Tensor, Tensor]:
    own = maps if of_maps else maps[:0]
    return torch.empty_like(own, memory_format=torch.channels_last), torch.empty_like(filters)


# As operators of torch, so that torch.compile can step over them.
@torch.library.custom_op("fastood::convolve", mutates_args=())
def _convolve(maps: Tensor, filters: Tensor, pooled: bool) -> tuple[Tensor, Tensor]:
    out, winners = _outputs(maps, filters, pooled)
    winograd.convolve(
        _array(maps), _array(filters, (2, 3, 1, 0)), _array(out), winners.numpy(), kernel_threads()
    )
    return out, winners


@torch.library.custom_op("fastood::convolve_back", mutates_args=())
def _convolve_back(
    maps: Tensor, filters: Tensor, slopes: Tensor, winners: Tensor, of_maps: bool
) -> tuple[Tensor, Tensor]:
    map_slopes, filter_slopes = _slopes(maps, filters, slopes, winners, of_maps)
    by_thread = filters.new_empty(kernel_threads(), 3, 3, maps.shape[1], len(filters))
    given = _array(maps), _array(filters, (2, 3, 0, 1)), _array(slopes), winners.numpy()
    winograd.convolve_back(*given, _array(map_slopes), by_thread.numpy())
    return map_slopes, filter_slopes.copy_(by_thread.sum(0).permute(3, 2, 0, 1))


def _array(tensor: Tensor, order: tuple[int, ...] = (0, 2, 3, 1)) -> Any:
    """No copy, if that is the order in its memory."""
    return tensor.detach().permute(order).contiguous().numpy()


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1])


def _backward(ctx: Any, slopes: Tensor, _: Tensor) -> tuple[Tensor | None, Tensor, None]:
    maps, filters, winners = ctx.saved_tensors
    map_slopes, filter_slopes = _convolve_back(maps, filters, slopes, winners, ctx.needs_input_grad[0])
    return map_slopes if ctx.needs_input_grad[0] else None, filter_slopes, None


_convolve.register_fake(_outputs)
_convolve_back.register_fake(_slopes)
_convolve.register_autograd(_backward, setup_context=_remember)
