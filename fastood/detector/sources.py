"""What `predict` is given, as a list of single images."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageSequence

from fastood.images.finding import find_images
from fastood.images.opening import BadImage, ImageSource
from fastood.images.preparing import opened
from fastood.system.errors import InputError
from fastood.system.preparation import Preparation
from fastood.system.terminal import note

Source = ImageSource | BadImage  # An image that had to be read at once may have failed already.
# The greys that a detector with a range takes, and the types in which Pillow holds them.
DEEP_TYPES = {
    np.dtype(np.uint16): np.uint16,
    np.dtype(np.int16): np.int32,
    np.dtype(np.int32): np.int32,
    np.dtype(np.float32): np.float32,
    np.dtype(np.float64): np.float32,
}


def image_files(path: Path) -> list[Path]:
    """A file itself, or the images below a folder."""
    return [path] if path.is_file() else [path / name for name in find_images(path)]


def source_name(source: Source, at: int) -> str:
    return str(source) if isinstance(source, Path) else f"image {at}"


def refuse_or_note(source: Source, at: int, fault: BadImage, skip_bad: bool) -> None:
    if not skip_bad:
        raise InputError(
            f"Cannot use {source_name(source, at)}: {fault}. Repair or remove it, or pass --skip-bad."
        )
    note(f"Left out {source_name(source, at)}: {fault}.")


def image_sources(given: Any, preparation: Preparation, fleeting: bool = False) -> list[Source]:
    """`given` is a file, a folder, a file's bytes, a Pillow image or uint8 pixels, or any number of them.

    What an iterator gives is `fleeting`: it may be the same image or buffer each time, so it is read at once.
    """
    if isinstance(given, str | os.PathLike):
        if not (path := Path(given)).exists():
            raise InputError(f"{path} does not exist. Check the path.")
        return list(image_files(path)) if path.is_dir() else [path]
    if isinstance(given, bytes | bytearray | memoryview):
        return [bytes(given)]
    if isinstance(given, Image.Image):
        return [_read_now(given, preparation) if fleeting else given]
    if isinstance(given, ImageSequence.Iterator):  # Each page is an image, and not a channel of the first.
        return [_read_now(page, preparation, with_pages=False) for page in given]
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu().numpy()
    if isinstance(given, np.ndarray) and given.dtype.kind not in "UO":  # Those hold paths or images.
        pixels = given.copy() if fleeting else given
        return [_from_pixels(each, preparation) for each in (pixels if pixels.ndim == 4 else [pixels])]
    if hasattr(given, "read"):
        return [given.read()]
    if not hasattr(given, "__iter__"):
        raise InputError(
            f"Expected a path, bytes, a Pillow image or an array, but got {type(given).__name__}."
        )
    # An image that a list holds twice is read here too, or two threads would decode it at the same time.
    stays = isinstance(given, list | tuple) and len(set(map(id, given))) == len(given)
    return [source for each in given for source in image_sources(each, preparation, fleeting or not stays)]


def _read_now(
    image: Image.Image, preparation: Preparation, with_pages: bool = True
) -> Image.Image | BadImage:
    """`Image.copy` would lose the tags that say how a TIFF is to be shown."""
    try:
        return opened(image, preparation, with_pages=with_pages)
    except BadImage as fault:
        return fault


def _from_pixels(pixels: np.ndarray, preparation: Preparation) -> Image.Image:
    if preparation.range and pixels.dtype in DEEP_TYPES and pixels.ndim == 2 and pixels.size:
        return Image.fromarray(pixels.astype(DEEP_TYPES[pixels.dtype]))
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or pixels.shape[2:] not in ((), (1,), (3,), (4,))
        or not pixels.size
    ):
        raise InputError(
            f"Expected uint8 pixels [H, W], or [H, W, 3] in the order RGB, but got "
            f"{pixels.dtype} {list(pixels.shape)}."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
