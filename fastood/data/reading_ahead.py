"""Threads make each step's pack on the host, some steps ahead, and send it to the device."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch import Tensor

from fastood.system.host import own_cores

MAX_DECODERS = 16
MAX_BUFFER_BYTES = 2 << 30

Steps = Generator[Tensor, None, None]


@cache
def upload_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good: the allocator reuses a freed block only on the stream that it came from."""
    # The priority takes it from another pool than the stream on which CUDA graphs are captured.
    return torch.cuda.Stream(device, priority=-1)


def host_bytes(count: int, pinned: bool = False) -> Tensor:
    if pinned:
        return torch.empty(count, dtype=torch.uint8, pin_memory=True)
    return torch.from_numpy(np.empty(count, np.uint8))  # NumPy's huge pages are quicker to touch and to read.


def read_ahead(sizes: Sequence[int], fill: Callable[[int, np.ndarray], None], device: torch.device) -> Steps:
    """`fill(step, pack)` writes the `sizes[step]` bytes of a pack, which lasts until the next is taken."""
    largest = max([1, *sizes])
    affordable = MAX_BUFFER_BYTES // largest - 2
    # Raw pixels need as many threads as JPEGs do, once they come from a disk.
    workers = max(1, min(max(own_cores(), 2), MAX_DECODERS, affordable))
    on_gpu = device.type == "cuda"
    # One for each worker, one that waits ready, and one in use.
    buffers = [host_bytes(largest, on_gpu) for _ in sizes[: workers + 2]]
    side_stream = upload_stream(device) if on_gpu else None

    def fetch(step: int) -> Tensor:
        pixels = buffers[step % len(buffers)][: sizes[step]]
        fill(step, pixels.numpy())
        if side_stream is not None:
            with torch.cuda.device(device), torch.cuda.stream(side_stream):
                pixels = pixels.to(device, non_blocking=True)
            side_stream.synchronize()  # Holds up this thread alone, and frees the pinned buffer.
        return pixels

    pool = ThreadPoolExecutor(workers, thread_name_prefix="fastood-decode")
    try:
        pending: deque[Future[Tensor]] = deque(pool.submit(fetch, step) for step in range(len(buffers)))
        for step in range(len(sizes)):
            pixels = pending.popleft().result()
            if on_gpu:
                pixels.record_stream(torch.cuda.current_stream(device))
            yield pixels
            if step + len(buffers) < len(sizes):
                pending.append(pool.submit(fetch, step + len(buffers)))
    finally:
        pool.shutdown(cancel_futures=True)
