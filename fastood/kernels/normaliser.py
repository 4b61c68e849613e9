"""Normalises float images in one pass. On a CPU torch takes two, and is slow on three channels in a row."""

from collections.abc import Sequence

import numpy as np
import torch
from numba import prange
from torch import Tensor

from fastood.kernels.mixer import Recycler, kernel_threads
from fastood.kernels.vectors import threaded


class Normaliser:
    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device) -> None:
        self._colours = np.array([mean, std], np.float32)
        self._mean, self._std = torch.from_numpy(self._colours).to(device).view(2, 3, 1, 1)
        self._memory = Recycler()

    def __call__(self, images: Tensor) -> Tensor:
        """A new channels-last float32 tensor from `images` [R, 3, H, W]."""
        images = images.float().contiguous(memory_format=torch.channels_last)
        if images.device.type != "cpu" or images.requires_grad:
            return (images - self._mean) / self._std
        count, _, height, width = images.shape
        out = self._memory.images(count, (height, width))
        mean, std = np.tile(self._colours, width)
        kernel_threads()
        lines = images.permute(0, 2, 3, 1).numpy().reshape(-1, 3 * width)
        _normalise_lines(lines, mean, std, out.reshape(lines.shape))
        return torch.from_numpy(out).permute(0, 3, 1, 2)


@threaded
def _normalise_lines(lines: np.ndarray, mean: np.ndarray, std: np.ndarray, out: np.ndarray) -> None:
    for line in prange(len(lines)):
        for at in range(len(mean)):
            out[line, at] = (lines[line, at] - mean[at]) / std[at]
