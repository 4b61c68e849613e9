"""A beton's pixels by index.

Of FFCV we use its JPEG library alone, from threads of our own and without importing it: the import takes
seconds and sets torch to one thread, and its loader takes no custom order and hides a broken image.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
import simplejpeg

from fastood.beton.reader import Beton
from fastood.system.jit import cached_jit

# Fills bytes with the RGB pixels of the images at some indices, one after another. Any thread may call it.
Decode = Callable[[np.ndarray, np.ndarray], None]

TJPF_RGB, TJFLAG_FASTDCT = 0, 2048  # From turbojpeg.h.
ALL_WELL = -1


def decoder(beton: Beton) -> Decode:
    return _file_decoder(beton) if len(beton.parts) == 1 else _pool_decoder(beton)


def _pool_decoder(pool: Beton) -> Decode:
    decoders = [_file_decoder(file) for file in pool.parts]
    firsts = np.cumsum([0, *map(len, pool.parts[:-1])])

    def decode(indices: np.ndarray, out: np.ndarray) -> None:
        files = np.searchsorted(firsts, indices, side="right") - 1
        offsets = np.append(0, np.cumsum(3 * pool.shapes[indices].prod(1, np.int64)))
        run_starts = np.flatnonzero(np.diff(files, prepend=-1))
        for start, stop in pairwise([*run_starts, len(indices)]):
            file = files[start]
            pixels = out.reshape(-1, copy=False)[offsets[start] : offsets[stop]]
            decoders[file](indices[start:stop] - firsts[file], pixels)

    return decode


def _file_decoder(beton: Beton) -> Decode:
    turbojpeg = _turbojpeg() if beton.has_jpeg else None

    def decode(indices: np.ndarray, out: np.ndarray) -> None:
        # Compiled code would read or write out of bounds without a word.
        if ((indices < 0) | (indices >= len(beton))).any():
            raise IndexError(f"{beton.path} has only {len(beton)} images")
        shapes = beton.shapes[indices]
        sizes = 3 * shapes.prod(1, np.int64)
        assert out.nbytes == sizes.sum() and out.flags.c_contiguous
        jobs = np.column_stack(
            [beton.offsets[indices], beton.sizes[indices], np.cumsum(sizes) - sizes, shapes]
        )
        is_jpeg, flat = beton.is_jpeg[indices], out.reshape(-1)
        _copy(beton.content, jobs[~is_jpeg], flat)
        if not is_jpeg.any():
            return
        if turbojpeg:
            failed = _with_turbojpeg(turbojpeg, beton.content, jobs[is_jpeg], flat)
        else:
            failed = _with_simplejpeg(beton.content, jobs[is_jpeg], flat)
        if failed != ALL_WELL:
            index, (height, width) = indices[is_jpeg][failed], shapes[is_jpeg][failed]
            raise beton.damaged(f"image {index} is not a whole JPEG of {width}x{height}")

    return decode


# A row of `jobs` is an image's offset and size in `content`, its offset in `out`, its height and its width.
@cached_jit(nogil=True)
def _copy(content: np.ndarray, jobs: np.ndarray, out: np.ndarray) -> None:
    for job in jobs:
        old, new = content[job[0] : job[0] + job[1]], out[job[2] : job[2] + job[1]]
        for at in range(len(new)):
            new[at] = old[at]


def _with_simplejpeg(content: np.ndarray, jobs: np.ndarray, out: np.ndarray) -> int:
    """With the fast DCT it gives FFCV's very bytes. It releases the GIL, but takes it back for each image."""
    for number, (offset, size, start, height, width) in enumerate(jobs.tolist()):
        jpeg, pixels = content[offset : offset + size], out[start : start + 3 * height * width]
        try:
            if simplejpeg.decode_jpeg(jpeg, fastdct=True, buffer=pixels).shape != (height, width, 3):
                return number
        except ValueError:
            return number
    return ALL_WELL


@cached_jit(nogil=True)
def _with_turbojpeg(functions: Any, content: np.ndarray, jobs: np.ndarray, out: np.ndarray) -> int:
    start, measure, unpack, end = functions
    handle, header, failed = start(), np.zeros(4, np.int32), ALL_WELL
    for number in range(len(jobs)):
        offset, size, place, height, width = jobs[number]
        jpeg, pixels, fields = content.ctypes.data + offset, out.ctypes.data + place, header.ctypes.data
        header[:] = 0
        if (
            measure(handle, jpeg, size, fields, fields + 4, fields + 8, fields + 12)
            or (header[0], header[1]) != (width, height)  # It would scale the image to fit, or fill a part.
            or unpack(handle, jpeg, size, pixels, width, 0, height, TJPF_RGB, TJFLAG_FASTDCT)
        ):
            failed = number
            break
    end(handle)
    return failed


@cache
def _turbojpeg() -> tuple[Any, ...] | None:
    """The functions of the libjpeg-turbo that FFCV was built with, if it is installed and loads."""
    package = find_spec("ffcv")
    if not (extension := package and PathFinder.find_spec("_libffcv", package.submodule_search_locations)):
        return None
    word, number = ctypes.c_int64, ctypes.c_int
    signatures = {
        "tjInitDecompress": (word,),
        "tjDecompressHeader3": (number, *[word] * 7),
        "tjDecompress2": (number, *[word] * 4, *[number] * 5),
        "tjDestroy": (number, word),
    }
    try:
        library = ctypes.CDLL(extension.origin)
        return tuple(ctypes.CFUNCTYPE(*types)((name, library)) for name, types in signatures.items())
    except (OSError, AttributeError):
        return None
