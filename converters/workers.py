"""Encoding on all cores, in order and in bounded memory."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from joblib import cpu_count

from fastood.converters.encoding import Encoded, Encoder, Sample, Unscaled
from fastood.images.opening import BadImage, ImageSource
from fastood.system.children import follow_parent

CHUNK_BYTES = 4 << 20
MAX_CHUNK = 128
# Fewer images than this are done before the workers would have started.
MIN_POOLED = 32


class Workers:
    """Its processes start when they are first needed, and serve any number of sets until it is closed."""

    def __init__(self, count: int | None = None) -> None:
        self._count = count or cpu_count()
        self._pool: Executor | None = None

    def encode_all(
        self, encoder: Encoder, samples: Iterable[Sample], count: int
    ) -> Iterator[tuple[Sample, Encoded | Unscaled | BadImage]]:
        remaining, workers = iter(samples), self._count
        if workers == 1 or count < MIN_POOLED:
            for sample in remaining:
                yield sample, encoder.encode_chunk([sample])[0]
            return
        pending: deque[tuple[list[Sample], Future[list[Encoded | Unscaled | BadImage]]]] = deque()
        chunk_size = 1  # Until an image has shown how many fit in a chunk.
        self._pool = self._pool or self._new_pool(workers)
        while True:
            while len(pending) < 3 * workers and (chunk := _chunk(remaining, chunk_size)):
                with _interrupts_put_off():
                    pending.append((chunk, self._pool.submit(encoder.encode_chunk, chunk)))
            if not pending:
                return
            chunk, future = pending.popleft()
            results = future.result()
            if isinstance(first := results[0], Encoded):
                fitting = CHUNK_BYTES // (first.height * first.width * 3)
                chunk_size = max(1, min(fitting, MAX_CHUNK, count // (4 * workers)))
            yield from zip(chunk, results, strict=True)

    def _new_pool(self, workers: int) -> Executor:
        # Spawned, since forking a process that has run OpenMP code can hang.
        return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), follow_parent)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


class Threads(Workers):
    """For a call from Python: a spawned process would run the user's script again."""

    def _new_pool(self, workers: int) -> Executor:
        return ThreadPoolExecutor(workers)


@contextmanager
def _interrupts_put_off() -> Iterator[None]:
    """A worker that starts meanwhile inherits this, so Ctrl-C cannot hit it before it ignores that."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _chunk(samples: Iterator[Sample], most: int) -> list[Sample]:
    """Sources that are held in memory count too: a large photograph may be stored small."""
    chunk, held = [], 0
    for sample in islice(samples, most):
        chunk.append(sample)
        held += _held_bytes(sample.image)
        if held > CHUNK_BYTES:
            break
    return chunk


def _held_bytes(image: ImageSource) -> int:
    if isinstance(image, Path):
        return 0
    if isinstance(image, bytes):
        return len(image)
    return image.nbytes if isinstance(image, np.ndarray) else 3 * image.width * image.height
