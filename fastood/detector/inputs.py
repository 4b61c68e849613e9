"""From files and arrays to a network's input, as conversion and the kernel would have made it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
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
from fastood.images.photo_crops import photo_crops
from fastood.images.rendering import DARK, dark_note
from fastood.system.errors import InputError
from fastood.system.host import own_cores
from fastood.system.preparation import Preprocessing
from fastood.system.terminal import note

UNRELATED_IMAGES = 64  # Only their median counts.


def unrelated_images() -> list[Image.Image]:
    return list(map(Image.fromarray, photo_crops(UNRELATED_IMAGES, range(100, 400))))


def _refuse(at: int, fault: BadImage) -> None:
    raise InputError(f"Cannot use image {at}: {fault}.")


def input_batches(
    sources: Sequence[ImageSource],
    steps: Preprocessing,
    batch_size: int,
    device: torch.device,
    on_fault: Callable[[int, BadImage], None] = _refuse,
) -> Iterator[Tensor]:
    """A broken image is given to `on_fault` with its position, and left out."""
    with ThreadPoolExecutor(own_cores()) as pool:
        for start in range(0, len(sources), batch_size):
            pixels = []
            for at, each in enumerate(
                pool.map(partial(_tried, steps), sources[start : start + batch_size]), start
            ):
                if isinstance(each, BadImage):
                    on_fault(at, each)
                else:
                    pixels.append(each)
            if pixels:
                yield normalised(torch.from_numpy(np.stack(pixels)).to(device), steps)


def cropped(steps: Preprocessing, source: ImageSource) -> np.ndarray:
    image = open_rgb(source, steps.preparation.plain)
    if image.info.get(DARK):
        note(dark_note([str(source) if isinstance(source, Path) else "one in memory"]))
    if not (isinstance(source, np.ndarray) and source.shape[:2] == steps.stored):
        image = resize(image, steps.preparation)
    if steps.resize and not steps.preparation.is_cropped_to(steps.crop):
        image = resize_shorter_side(image, steps.resize)
    elif steps.stored:  # A set that was stored at its own size gave no size to resize to.
        image = to_shape(image, steps.stored, steps.preparation.fit)
    return np.asarray(centre_crop(image, steps.crop))


def resizing_steps(steps: Preprocessing) -> list[dict[str, int | list[int]]]:
    """What `cropped` does to an image, for a program without fastood. Sizes are a width and a height."""
    preparation, found = steps.preparation, list[dict[str, int | list[int]]]()
    fit = "fill" if preparation.fit == "crop" else "stretch"
    if preparation.trim_bottom:
        found.append({"trim_bottom": preparation.trim_bottom})
    if preparation.size and preparation.shorter_side:
        found += [{"shorter_side": preparation.shorter_side}, {"centre": [preparation.size] * 2}]
    elif preparation.size and preparation.fit == "keep":
        found.append({"shorter_side_at_most": preparation.size})
    elif preparation.size:
        found.append({fit: [preparation.size] * 2})
    if preparation.is_cropped_to(steps.crop):
        return found
    if steps.resize:
        found.append({"shorter_side": steps.resize})
    elif steps.stored and not preparation.size:
        found.append({fit: [steps.stored[1], steps.stored[0]]})
    return [*found, {"centre": [steps.crop[1], steps.crop[0]]}]


def normalised(pixels: Tensor, steps: Preprocessing) -> Tensor:
    """From uint8 [N, H, W, 3]."""
    scale = [1 / (255 * std) for std in steps.std]
    shift = [-mean / std for mean, std in zip(steps.mean, steps.std, strict=True)]
    affine = torch.tensor([scale, shift], dtype=torch.float32).to(pixels.device)
    return (pixels.float() * affine[0] + affine[1]).permute(0, 3, 1, 2)


def _tried(steps: Preprocessing, source: ImageSource) -> np.ndarray | BadImage:
    try:
        return cropped(steps, source)
    except BadImage as fault:
        return fault
