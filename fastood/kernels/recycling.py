"""Reuses the memory of a batch that nobody holds any more, since fresh pages are slow to touch."""

import weakref
from collections import deque

import numpy as np


class Recycler:
    def __init__(self) -> None:
        self._released: deque[np.ndarray] = deque(maxlen=2)

    def images(self, count: int, shape: tuple[int, ...]) -> np.ndarray:
        """float32 [count, H, W, 3]."""
        memory = self._released.pop() if self._released else None
        if memory is None or len(memory) < count or memory.shape[1:3] != shape:
            memory = np.empty((count, *shape, 3), np.float32)
        images = memory[:count]  # Every tensor made from this view keeps it alive.
        weakref.finalize(images, self._released.append, memory).atexit = False
        return images
