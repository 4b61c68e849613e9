"""The thumbnails of all the images of a beton, by which near duplicates are found."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import simplejpeg
from joblib import cpu_count

from fastood.beton.reader import Beton
from fastood.images.near_duplicates import SIDE
from fastood.system.terminal import printable, progress_bar

CHUNK_BYTES = 1 << 21  # Of pixels.
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def stored_thumbnails(beton: Beton, side: int = SIDE) -> np.ndarray:
    """uint8 [N, side, side]: at its own side, what `thumbnail` gives, but for rounding."""
    if len(beton.parts) > 1:
        return np.concatenate([stored_thumbnails(file, side) for file in beton.parts])
    beton.verify_once()
    chunks = np.array_split(np.arange(len(beton)), min(len(beton), 1 + beton.decoded_bytes // CHUNK_BYTES))
    thumbnails = np.empty((len(beton), side, side), np.uint8)
    with progress_bar(transient=True) as bar, ThreadPoolExecutor(cpu_count()) as pool:
        task = bar.add_task(
            f"Looking for copies in {printable(beton.path.name)}", total=len(beton), status=""
        )
        for chunk, own in zip(chunks, pool.map(partial(_thumbnails, beton, side), chunks), strict=True):
            thumbnails[chunk] = own
            bar.advance(task, len(chunk))
    return thumbnails


def _thumbnails(beton: Beton, side: int, indices: np.ndarray) -> np.ndarray:
    if beton.shape and not beton.has_jpeg:
        pixels = np.stack([_stored_bytes(beton, index) for index in indices.tolist()])
        return shrunk(pixels.reshape(-1, *beton.shape, 3) @ LUMA, side)
    return np.stack([shrunk(_grey(beton, index, side), side) for index in indices.tolist()])


def _stored_bytes(beton: Beton, index: int) -> np.ndarray:
    start = beton.offsets[index]
    return beton.content[start : start + beton.sizes[index]]


def _grey(beton: Beton, index: int, side: int) -> np.ndarray:
    content = _stored_bytes(beton, index)
    if not beton.is_jpeg[index]:
        return content.reshape(*beton.shapes[index], 3) @ LUMA
    try:
        # With four pixels to each of the thumbnail's, the decoder's own shrinking hardly shows.
        return simplejpeg.decode_jpeg(content, "GRAY", min_height=4 * side, min_width=4 * side)[..., 0]
    except ValueError:
        raise beton.damaged(f"image {index} is not a whole JPEG") from None


def shrunk(greys: np.ndarray, side: int) -> np.ndarray:
    height, width = greys.shape[-2:]
    return np.rint(_shrinking(height, side) @ greys @ _shrinking(width, side).T).astype(np.uint8)


@cache
def _shrinking(length: int, side: int) -> np.ndarray:
    """[side, length]: the weights of a bilinear resize with antialiasing."""
    step = length / side
    offsets = np.arange(length) + 0.5 - step * (np.arange(side)[:, None] + 0.5)
    weights = (1 - np.abs(offsets) / max(step, 1)).clip(0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
