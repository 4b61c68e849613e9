"""Images that come one at a time, through the network in batches."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from fastood.detector.predictor import Predictor
from fastood.images.preparing import cropped
from fastood.system.host import own_cores


class Answer(NamedTuple):
    content: dict[str, Any]
    features: np.ndarray


class Batcher:
    """For one event loop. No image waits for company: a batch is whatever came while the last one ran."""

    def __init__(self, detector: Predictor, most_pixels: int) -> None:
        self._detector, self._most_pixels = detector, most_pixels
        self._decoders = ThreadPoolExecutor(own_cores())  # Few, since each may hold a large image.
        self._waiting: deque[tuple[np.ndarray, asyncio.Future[Answer]]] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def decoded(self, content: bytes) -> np.ndarray:
        """Raises BadImage."""
        arguments = self._detector.preprocessing, content, self._most_pixels
        return await asyncio.get_running_loop().run_in_executor(self._decoders, cropped, *arguments)

    async def answer(self, pixels: np.ndarray) -> Answer:
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((pixels, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def _work(self) -> None:
        while self._waiting:
            count = min(len(self._waiting), self._detector.batch_size)
            batch = [self._waiting.popleft() for _ in range(count)]
            if not (wanted := [(image, future) for image, future in batch if not future.cancelled()]):
                continue
            pixels, futures = zip(*wanted, strict=True)
            try:
                judged = await asyncio.to_thread(self._detector.judge, np.stack(pixels))
            except Exception as error:  # These requests fail, and the next ones may not.
                for future in futures:
                    if not future.cancelled():
                        future.set_exception(error)
                continue
            for future, content, features in zip(futures, judged.answers, judged.features, strict=True):
                if not future.cancelled():
                    future.set_result(Answer(content, features))
