"""torch.compile, watched: by itself, it falls back to slower ways with hardly a word."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo import config, exc
from torch._dynamo.utils import counters

from fastood.system.errors import TrainingError, first_line
from fastood.system.terminal import note
from fastood.system.warning_filters import ignoring_warnings

# Runs in one process share compiled code. Past eight settings, torch would stop compiling.
RECOMPILE_LIMIT = 256
WATCHED_STEPS = 3  # Of each shape: it is compiled in the first, and recorded as a graph by the third.
# Both are about the head and the loss, which take no time and are meant to stay in float32.
NEEDLESS_ADVICE = r"TensorFloat32 tensor cores|\s*Online softmax is disabled"


class Compiled:
    def __init__(self, function: Callable[..., Any], cuda_graphs: bool) -> None:
        def flagged(*arguments: Any) -> tuple[Any, bool]:
            return function(*arguments), torch.compiler.is_compiling()

        self.cuda_graphs = cuda_graphs
        self.fallbacks: list[str] = []
        self._function = torch.compile(
            flagged, mode="reduce-overhead" if cuda_graphs else "default", dynamic=False
        )
        self._steps: Counter[Hashable] = Counter()

    def __call__(self, *arguments: Any) -> Any:
        result, compiled = self._function(*arguments)
        if not compiled:
            self._report("torch.compile left the step uncompiled. TORCH_LOGS=recompiles,dynamo says why.")
        return result

    @contextmanager
    def step(self, shape: Hashable) -> Iterator[None]:
        """Around a forward and backward pass."""
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        self._steps[shape] += 1
        if self._steps[shape] > WATCHED_STEPS:
            yield
            return
        breaks, skips = counters["graph_break"].total(), counters["inductor"]["cudagraph_skips"]
        try:
            with config.patch(recompile_limit=RECOMPILE_LIMIT), ignoring_warnings(NEEDLESS_ADVICE):
                yield
        except exc.ShortenTraceback as error:  # The base of the compiler's own failures.
            raise TrainingError(
                f"torch.compile failed: {first_line(error)} Set runtime.compile=false."
            ) from None
        if counters["graph_break"].total() > breaks:
            self._report(
                "The step is compiled in several pieces. TORCH_LOGS=graph_breaks says where it is cut."
            )
        if counters["inductor"]["cudagraph_skips"] > skips:
            self._report("The step runs without CUDA graphs. TORCH_LOGS=cudagraphs says why.")

    def _report(self, fallback: str) -> None:
        if fallback not in self.fallbacks:
            self.fallbacks.append(fallback)
            note(f"Warning: {fallback}")
