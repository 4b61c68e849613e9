"""A detector's images, in batches."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastood.detector.sources import Source
from fastood.images.opening import BadImage
from fastood.images.preparing import cropped
from fastood.system.host import own_cores
from fastood.system.preparation import Preprocessing

OnFault = Callable[[int, BadImage], None]  # Takes a broken image's position.


class Judged(NamedTuple):
    """A batch, and what a detector made of it."""

    pixels: np.ndarray
    features: np.ndarray
    scores: np.ndarray  # [N, gates]
    logits: np.ndarray  # Of the calibrated probabilities.
    answers: list[dict[str, Any]]


def input_batches(
    sources: Sequence[Source], preprocessing: Preprocessing, batch_size: int, on_fault: OnFault
) -> Iterator[tuple[list[int], np.ndarray]]:
    """The positions and the uint8 pixels of each batch's sound images."""
    with ThreadPoolExecutor(own_cores()) as pool:
        for start in range(0, len(sources), batch_size):
            batch, sound = sources[start : start + batch_size], {}
            for at, each in enumerate(pool.map(partial(_tried, preprocessing), batch), start):
                if isinstance(each, BadImage):
                    on_fault(at, each)
                else:
                    sound[at] = each
            if sound:
                yield list(sound), np.stack(list(sound.values()))


def normalised(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """From uint8 [N, H, W, 3]."""
    scale = [1 / (255 * std) for std in preprocessing.std]
    shift = [-mean / std for mean, std in zip(preprocessing.mean, preprocessing.std, strict=True)]
    affine = torch.tensor([scale, shift], dtype=torch.float32).to(pixels.device)
    return (pixels.float() * affine[0] + affine[1]).permute(0, 3, 1, 2)


def _tried(preprocessing: Preprocessing, source: Source) -> np.ndarray | BadImage:
    try:
        return source if isinstance(source, BadImage) else cropped(preprocessing, source)
    except BadImage as fault:
        return fault
