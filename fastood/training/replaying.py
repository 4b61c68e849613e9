"""CUDA graphs: a function's kernels are recorded once, and then launched together, with no Python between."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook
from torch.nn.utils.parametrize import is_parametrized
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from fastood.models.hooks import gradient_hooks, has_hooks

T = TypeVar("T")
LIBRARIES = ("fastood", "timm", "torch", "torchvision")


def runs_user_code(network: nn.Module) -> bool:
    """Whether a step may call a user's Python, whose branches and counters a recording would freeze."""
    if _has_any_global_hook() or _global_optimizer_pre_hooks or _global_optimizer_post_hooks:
        return True
    for module in network.modules():
        # A function's globals tell where it was written, even if it has taken the name of one that it wraps.
        written_in = getattr(type(module).forward, "__globals__", {}).get("__name__", "")
        if has_hooks(module) or is_parametrized(module) or written_in.partition(".")[0] not in LIBRARIES:
            return True
    return any(map(gradient_hooks, network.parameters()))


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


@dataclass(frozen=True, eq=False)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Any


class Replays:
    """For functions that launch the same kernels each time, and never wait for the device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, key: Hashable, function: Callable[..., T], *inputs: Tensor) -> T:
        """`key` stands for the function and its inputs' shapes. The next call may overwrite the result."""
        if key not in self._seen:
            self._seen.add(key)
            return self._warm_up(function, inputs)
        if key not in self._recordings:
            self._recordings[key] = self._record(function, [each.clone() for each in inputs])
        recording = self._recordings[key]
        for place, each in zip(recording.inputs, inputs, strict=True):
            place.copy_(each)
        recording.graph.replay()
        return recording.result

    def _warm_up(self, function: Callable[..., T], inputs: tuple[Tensor, ...]) -> T:
        """A first call compiles, times cuDNN's algorithms and makes the optimiser's state."""
        if self._recordings:  # Beside them this call would need as much memory again.
            torch.cuda.synchronize(self._device)
            self._recordings.clear()
        usual, stream = torch.cuda.current_stream(self._device), _recording_stream(self._device)
        stream.wait_stream(usual)
        with torch.cuda.stream(stream):
            result = function(*inputs)
        usual.wait_stream(stream)
        return result

    def _record(self, function: Callable[..., Any], inputs: list[Tensor]) -> _Recording:
        shared_memory = next((each.graph.pool() for each in self._recordings.values()), None)
        graph, stream = torch.cuda.CUDAGraph(), _recording_stream(self._device)
        # Other threads go on uploading images and writing checkpoints.
        with torch.cuda.graph(graph, shared_memory, stream, capture_error_mode="thread_local"):
            result = function(*inputs)
        return _Recording(graph, inputs, result)
