"""A beton's pixels by index. The one place that imports ffcv, and only for a file with JPEGs.

FFCV decodes and does nothing else. Its `EpochIterator` takes no custom order, hangs on an exception,
leaks its thread when left early, and aborts beside another parallel numba loop. So we call the
loader's compiled, single-threaded pipeline from threads of our own.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numba
import numpy as np
import simplejpeg
import torch

from fastood.beton.reader import Beton
from fastood.system.errors import InputError

# Fills uint8 [N, H, W, 3] with the images at N indices. Releases the GIL, and may run in many threads.
Decode = Callable[[np.ndarray, np.ndarray], None]

_PIPELINES: dict[tuple[str, ...], Any] = {}


def decoder(beton: Beton) -> Decode:
    if not beton.has_jpeg:
        read = _raw_copy(beton)
    else:
        read = _ffcv_pipeline(beton) if find_spec("ffcv") else _simplejpeg(beton)

    def decode(indices: np.ndarray, out: np.ndarray) -> None:
        # Compiled code would read or write out of bounds without a word.
        assert out.shape == (len(indices), *beton.image_shape) and out.flags.c_contiguous
        if ((indices < 0) | (indices >= len(beton))).any():
            raise IndexError(f"{beton.path} has only {len(beton)} images")
        read(indices, out)

    return decode


def _raw_copy(beton: Beton) -> Decode:
    size = beton.height * beton.width * 3
    return lambda indices, out: _gather(beton.content, beton.offsets[indices], out.reshape(len(out), size))


@numba.njit(nogil=True, cache=True)
def _gather(content: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for image, offset in enumerate(offsets):
        old, new = content[offset : offset + out.shape[1]], out[image]
        for at in range(len(new)):
            new[at] = old[at]


def _simplejpeg(beton: Beton) -> Decode:
    """With the fast DCT it gives FFCV's very bytes, on a host where FFCV cannot be built."""

    def read(indices: np.ndarray, out: np.ndarray) -> None:
        for index, image in zip(indices.tolist(), out, strict=True):
            content = beton.content[beton.offsets[index] :][: beton.sizes[index]]
            if beton.is_jpeg[index]:
                simplejpeg.decode_jpeg(content, fastdct=True, buffer=image)
            else:
                image[:] = content.reshape(image.shape)

    return read


def _ffcv_pipeline(beton: Beton) -> Decode:
    loader = _quiet_loader(beton)
    manager = loader.memory_manager
    # 550 bytes an image, used only by the orders and the cache that we leave aside.
    manager.ptr_to_size = manager.sample_to_pages = manager.page_to_samples = None
    # Each loader compiles anew, for a second, though the code depends only on the order of the fields.
    ((stage, (node,)),), _ = _PIPELINES.setdefault(tuple(loader.field_name_to_f_ix), loader.code)
    fixed = {
        "metadata": loader.reader.metadata,
        "storage_state": (beton.content, manager.ptrs, manager.sizes),
        f"shared_memory_{node}": None,
    }

    def read(indices: np.ndarray, out: np.ndarray) -> None:
        stage(batch_indices=indices.astype(np.uint64), **fixed, **{f"memory_{node}": out})

    read(np.zeros(1), np.empty((1, *beton.image_shape), np.uint8))  # Compile before the threads call it.
    return read


def _quiet_loader(beton: Beton) -> Any:
    """Importing ffcv and making a loader each set torch and numba to one thread; this sets them back."""
    torch_threads, numba_threads = torch.get_num_threads(), numba.get_num_threads()
    try:
        import ffcv
        from ffcv.fields.decoders import SimpleRGBImageDecoder
        from ffcv.reader import Reader

        unused = dict.fromkeys(Reader(str(beton.path)).field_names)
        pipelines = unused | {"image": [SimpleRGBImageDecoder()]}
        return ffcv.Loader(str(beton.path), batch_size=1, num_workers=1, os_cache=True, pipelines=pipelines)
    except ImportError as error:
        raise InputError(
            f"{beton.path} holds JPEGs, and ffcv, which decodes them, cannot be imported: {error}. "
            "See docs/install.md, or convert without --jpeg."
        ) from error
    finally:
        numba.set_num_threads(numba_threads)
        torch.set_num_threads(torch_threads)
