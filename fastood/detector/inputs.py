"""From files and arrays to a network's input, as conversion and the kernel would have made it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastood.images.opening import BadImage, ImageSource, open_rgb
from fastood.images.rendering import DARK, dark_note
from fastood.images.resizing import resized
from fastood.system.errors import InputError
from fastood.system.host import own_cores
from fastood.system.preparation import Preprocessing
from fastood.system.terminal import note


def _refuse(at: int, fault: BadImage) -> None:
    raise InputError(f"Cannot use image {at}: {fault}.")


def input_batches(
    sources: Sequence[ImageSource],
    preprocessing: Preprocessing,
    batch_size: int,
    device: torch.device,
    on_fault: Callable[[int, BadImage], None] = _refuse,
) -> Iterator[Tensor]:
    """A broken image is given to `on_fault` with its position, and left out."""
    with ThreadPoolExecutor(own_cores()) as pool:
        for start in range(0, len(sources), batch_size):
            pixels = []
            for at, each in enumerate(
                pool.map(partial(_tried, preprocessing), sources[start : start + batch_size]), start
            ):
                if isinstance(each, BadImage):
                    on_fault(at, each)
                else:
                    pixels.append(each)
            if pixels:
                yield normalised(torch.from_numpy(np.stack(pixels)).to(device), preprocessing)


def cropped(preprocessing: Preprocessing, source: ImageSource) -> np.ndarray:
    image = open_rgb(source, preprocessing.preparation.plain)
    if image.info.get(DARK):
        note(dark_note([str(source) if isinstance(source, Path) else "one in memory"]))
    is_prepared = isinstance(source, np.ndarray) and source.shape[:2] == preprocessing.stored
    return np.asarray(
        resized(image, preprocessing.steps_once_prepared if is_prepared else preprocessing.steps)
    )


def normalised(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """From uint8 [N, H, W, 3]."""
    scale = [1 / (255 * std) for std in preprocessing.std]
    shift = [-mean / std for mean, std in zip(preprocessing.mean, preprocessing.std, strict=True)]
    affine = torch.tensor([scale, shift], dtype=torch.float32).to(pixels.device)
    return (pixels.float() * affine[0] + affine[1]).permute(0, 3, 1, 2)


def _tried(preprocessing: Preprocessing, source: ImageSource) -> np.ndarray | BadImage:
    try:
        return cropped(preprocessing, source)
    except BadImage as fault:
        return fault
