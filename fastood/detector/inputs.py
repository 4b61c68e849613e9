"""From files and arrays to a network's input, as conversion and the kernel would have made it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastood.images.opening import (
    BadImage,
    ImageSource,
    centre_crop,
    open_rgb,
    resize,
    resize_shorter_side,
    to_shape,
)
from fastood.models.weights import Preprocessing
from fastood.system.errors import InputError
from fastood.system.host import own_cores


def input_batches(
    sources: Sequence[ImageSource], steps: Preprocessing, batch_size: int, device: torch.device
) -> Iterator[Tensor]:
    with ThreadPoolExecutor(own_cores()) as pool:
        for start in range(0, len(sources), batch_size):
            pixels = np.stack(list(pool.map(partial(_cropped, steps), sources[start : start + batch_size])))
            yield _normalised(torch.from_numpy(pixels).to(device), steps)


def _cropped(steps: Preprocessing, source: ImageSource) -> np.ndarray:
    try:
        image = open_rgb(source, steps.preparation.plain)
        if not (isinstance(source, np.ndarray) and source.shape[:2] == steps.stored):
            image = resize(image, steps.preparation)
        if steps.resize and not steps.preparation.is_cropped_to(steps.crop):
            image = resize_shorter_side(image, steps.resize)
        elif steps.stored:  # A set that was stored at its own size gave no size to resize to.
            image = to_shape(image, steps.stored, steps.preparation.fit)
    except BadImage as fault:
        name = source if isinstance(source, Path) else "an image"
        raise InputError(f"Cannot use {name}: {fault}. Repair or remove it.") from None
    return np.asarray(centre_crop(image, steps.crop))


def _normalised(pixels: Tensor, steps: Preprocessing) -> Tensor:
    images = pixels.float()
    mean, std = np.array(steps.mean), np.array(steps.std)
    scale, shift = torch.tensor(np.array([1 / (255 * std), -mean / std]), dtype=torch.float32).to(
        images.device
    )
    return images.mul_(scale).add_(shift).permute(0, 3, 1, 2)
