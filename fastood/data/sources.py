"""Where the kernel finds a step's uint8 pixels. Both sources give the same batches."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fastood.beton.decoding import decoder
from fastood.beton.reader import Beton
from fastood.data.settings import SourceChoice
from fastood.kernels.pack import ENTRY_BYTES, pack_bytes, pack_table
from fastood.system.errors import InputError
from fastood.system.host import free_memory, own_cores
from fastood.system.terminal import note

# The share of free memory that `auto` gives one set; the model and its activations need the rest.
RESIDENT_SHARE = 0.25
ONE_PASS_SHARE = 0.5
LOAD_CHUNK_BYTES = 16 << 20
MAX_DECODERS = 16
MAX_BUFFER_BYTES = 2 << 30
KEPT_SETS = 2  # What one run trains on: its known images and its outliers.

Steps = Generator[Tensor, None, None]


class Source(Protocol):
    beton: Beton

    def serve(self, indices: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, Steps]:
        """Step `s` needs the images `indices[bounds[s]:bounds[s + 1]]`.

        Returns where each of them lies in its step's pack, and those packs step by step. Each is valid
        until the next is asked for.
        """


@cache
def upload_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good: the allocator reuses a freed block only on the stream that it came from."""
    # The priority takes it from another pool than the stream on which CUDA graphs are captured.
    return torch.cuda.Stream(device, priority=-1)


def _host_bytes(count: int, pinned: bool = False) -> Tensor:
    if pinned:
        return torch.empty(count, dtype=torch.uint8, pin_memory=True)
    return torch.from_numpy(np.empty(count, np.uint8))  # NumPy's huge pages are quicker to touch and to read.


class Streamed:
    """Threads decode each distinct image of a step once, some steps ahead."""

    def __init__(self, beton: Beton, device: torch.device) -> None:
        self.beton, self.device, self._decode = beton, device, decoder(beton)

    def serve(self, indices: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, Steps]:
        step = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        keys, positions = np.unique(step * len(self.beton) + indices, return_inverse=True)
        starts = np.searchsorted(keys, np.arange(len(bounds)) * len(self.beton))
        distinct = keys % len(self.beton)
        return positions - starts[step], self.read([distinct[a:b] for a, b in pairwise(starts)])

    def read(self, steps: list[np.ndarray]) -> Steps:
        sizes = [pack_bytes(self.beton.shapes[step]) for step in steps]
        largest = max([1, *sizes])
        affordable = MAX_BUFFER_BYTES // largest - 2
        # Raw pixels need as many threads as JPEGs do, once they come from a disk.
        workers = max(1, min(max(own_cores(), 2), MAX_DECODERS, affordable))
        on_gpu = self.device.type == "cuda"
        # One for each worker, one that waits ready, and one in use.
        buffers = [_host_bytes(largest, on_gpu) for _ in steps[: workers + 2]]
        side_stream = upload_stream(self.device) if on_gpu else None

        def fetch(step: int) -> Tensor:
            pixels = buffers[step % len(buffers)][: sizes[step]]
            table, pack = pack_table(self.beton.shapes[steps[step]]), pixels.numpy()
            pack[: len(table)] = table
            self._decode(steps[step], pack[len(table) :])
            if side_stream is not None:
                with torch.cuda.device(self.device), torch.cuda.stream(side_stream):
                    pixels = pixels.to(self.device, non_blocking=True)
                side_stream.synchronize()  # Holds up this thread alone, and frees the pinned buffer.
            return pixels

        pool = ThreadPoolExecutor(workers, thread_name_prefix="fastood-decode")
        try:
            pending: deque[Future[Tensor]] = deque(pool.submit(fetch, step) for step in range(len(buffers)))
            for step in range(len(steps)):
                pixels = pending.popleft().result()
                if on_gpu:
                    pixels.record_stream(torch.cuda.current_stream(self.device))
                yield pixels
                if step + len(buffers) < len(steps):
                    pending.append(pool.submit(fetch, step + len(buffers)))
        finally:
            pool.shutdown(cancel_futures=True)


class Resident:
    """The whole set sits decoded on the device."""

    def __init__(self, beton: Beton, device: torch.device) -> None:
        self.beton = beton
        size, table = pack_bytes(beton.shapes), torch.from_numpy(pack_table(beton.shapes))
        self.pack = (
            _host_bytes(size) if device.type == "cpu" else torch.empty(size, dtype=torch.uint8, device=device)
        )
        self.pack[: (filled := len(table))] = table.to(device)
        count = min(len(beton), 1 + size // LOAD_CHUNK_BYTES)
        chunks = np.array_split(np.arange(len(beton)), count)
        for chunk, pack in zip(chunks, Streamed(beton, device).read(chunks), strict=True):
            pixels = pack[ENTRY_BYTES * len(chunk) :]
            self.pack[filled : filled + len(pixels)] = pixels
            filled += len(pixels)

    def serve(self, indices: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, Steps]:
        return indices, (self.pack for _ in bounds[1:])


class Sources:
    """Opens sources on a device. The sets last made resident stay there, for the next run that wants them."""

    def __init__(self, device: torch.device, keep: int = KEPT_SETS) -> None:
        self.device, self._keep = device, keep
        self._resident: dict[str, Resident] = {}  # By fingerprint, the least recently used first.

    def for_training(self, beton: Beton, choice: SourceChoice) -> Source:
        if choice == "streamed" or not self._keep:
            return _new_source(beton, choice, self.device)
        key = beton.fingerprint
        if key not in self._resident and len(self._resident) == self._keep:
            del self._resident[next(iter(self._resident))]  # Before free memory is measured.
        source = self._resident.pop(key, None) or _new_source(beton, choice, self.device)
        if isinstance(source, Resident):
            self._resident[key] = source
        return source

    def for_one_pass(self, beton: Beton, choice: SourceChoice) -> Source:
        """Images that are read once gain nothing by staying, so `auto` loads no set."""
        if choice != "streamed" and self._resident and beton.fingerprint in self._resident:
            return self._resident[beton.fingerprint]
        if choice == "resident":
            # Not refused, since a run is often evaluated on a smaller machine than it was trained on.
            if beton.decoded_bytes <= ONE_PASS_SHARE * free_memory(self.device):
                return self.for_training(beton, choice)
            note(f"{beton.path.name} is too large to be resident on {self.device}, so it is streamed.")
        return Streamed(beton, self.device)


def _new_source(beton: Beton, choice: SourceChoice, device: torch.device) -> Source:
    need, free = beton.decoded_bytes, free_memory(device)
    sizes = f"{need / 1e6:,.0f} MB decoded, {free / 1e6:,.0f} MB free on {device}"
    if choice == "auto":
        choice = "resident" if need <= RESIDENT_SHARE * free else "streamed"
        note(f"{beton.path.name} is {choice} ({sizes}).")
    if choice == "resident" and need > free:
        raise InputError(f"{beton.path} cannot be resident ({sizes}). Set data.source to auto or streamed.")
    return Resident(beton, device) if choice == "resident" else Streamed(beton, device)
