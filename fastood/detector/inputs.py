"""From files and arrays to a network's input, as conversion and the kernel would have made it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fastood.images.opening import BadImage, ImageSource, open_rgb, resize, to_shape
from fastood.models.weights import Preprocessing
from fastood.system.errors import InputError
from fastood.system.host import own_cores
from fastood.system.preparation import centre_corner


def input_batches(
    sources: Sequence[ImageSource], steps: Preprocessing, batch_size: int, device: torch.device
) -> Iterator[Tensor]:
    with ThreadPoolExecutor(own_cores()) as pool:
        for start in range(0, len(sources), batch_size):
            pixels = np.stack(list(pool.map(partial(_stored, steps), sources[start : start + batch_size])))
            yield _normalised(torch.from_numpy(pixels).to(device), steps)


def _stored(steps: Preprocessing, source: ImageSource) -> np.ndarray:
    if isinstance(source, np.ndarray) and source.shape[:2] == steps.stored:
        return source
    try:
        # A set that was stored at its own size gave no size to resize to, so that is done here.
        image = to_shape(resize(open_rgb(source), steps.preparation), steps.stored, steps.preparation.fit)
    except BadImage as fault:
        name = source if isinstance(source, Path) else "an image"
        raise InputError(f"Cannot use {name}: {fault}. Repair or remove it.") from None
    return np.asarray(image)


def _normalised(pixels: Tensor, steps: Preprocessing) -> Tensor:
    (top, left), (height, width) = centre_corner(steps.stored, steps.crop), steps.crop
    # Negative padding crops.
    sides = -left, left + width - steps.stored[1], -top, top + height - steps.stored[0]
    images = pad(pixels, (0, 0, *sides)).float()
    mean, std = np.array(steps.mean), np.array(steps.std)
    scale, shift = torch.tensor(np.array([1 / (255 * std), -mean / std]), dtype=torch.float32).to(
        images.device
    )
    return images.mul_(scale).add_(shift).permute(0, 3, 1, 2)
