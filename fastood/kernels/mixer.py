"""Allocates a step's tensors and launches the kernel of their device."""

import weakref
from collections import deque
from collections.abc import Sequence

import numba
import numpy as np
import torch
from torch import Tensor

from fastood.kernels import cpu


def kernel_threads() -> int:
    """Give numba no more threads than torch has, which is this process's share of the cores."""
    share = torch.get_num_threads()
    threads = min(share, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    numba.set_num_threads(threads)
    if torch.get_num_threads() != share:  # As numba starts its OpenMP threads, it sets torch's count.
        torch.set_num_threads(share)
    return threads


class Recycler:
    """Reuses the memory of a batch that nobody holds any more, since fresh pages are slow to touch."""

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


class Mixer:
    """Plan rows and packs in; channels-last images [R, 3, H, W] and targets [R, K] out."""

    def __init__(
        self,
        shape: tuple[int, int],
        mean: Sequence[float],
        std: Sequence[float],
        classes: int,
        jitter: bool,
        device: torch.device,
        resizes: bool = True,
        bicubic: bool = False,
    ) -> None:
        """Without `jitter` or `resizes`, the GPU's kernel is compiled without them, and no row may ask."""
        self.resizes, self.bicubic = resizes, bicubic
        self.shape, self.classes, self.jitter, self.device = shape, classes, jitter, device
        affine = np.array([1 / (255 * np.array(std)), -np.array(mean) / std], np.float32)
        self._band_affine = cpu.band_affine(affine, shape[1])
        self._affine = torch.from_numpy(affine).to(device)
        self._memory = Recycler()

    def __call__(self, rows: Tensor, known: Tensor, outliers: Tensor) -> tuple[Tensor, Tensor]:
        """All three are contiguous and on the device; the kernel trusts each row's indices."""
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                images, targets = self.with_triton(rows, known, outliers)
        else:
            images, targets = self.with_numba(rows, known, outliers)
        return images.permute(0, 3, 1, 2), targets

    def with_numba(self, rows: Tensor, known: Tensor, outliers: Tensor) -> tuple[Tensor, Tensor]:
        images = self._memory.images(len(rows), self.shape)
        targets = np.empty((len(rows), self.classes), np.float32)
        addresses = known.data_ptr(), outliers.data_ptr()
        cpu.mix_rows(
            rows.numpy(), *addresses, self._band_affine, self.bicubic, images, targets, kernel_threads()
        )
        return torch.from_numpy(images), torch.from_numpy(targets)

    def with_triton(self, rows: Tensor, known: Tensor, outliers: Tensor) -> tuple[Tensor, Tensor]:
        from fastood.kernels import cuda  # CPU builds of torch come without Triton.

        images = torch.empty((len(rows), *self.shape, 3), dtype=torch.float32, device=self.device)
        targets = torch.empty((len(rows), self.classes), dtype=torch.float32, device=self.device)
        grid = cuda.grid(len(rows), self.shape)
        reach = self.resizes * (2 if self.bicubic else 1)
        constants = *self.shape, self.classes, self.jitter, reach, cuda.LINES, cuda.COLUMNS
        cuda.mix_rows[grid](
            rows, known, outliers, self._affine, images, targets, *constants, num_warps=cuda.WARPS
        )
        return images, targets
