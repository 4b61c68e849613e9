"""A pack: images of any sizes in one run of bytes, so that they are one tensor and one upload.

It begins with a table of four int64 for each image: where its pixels start, its height, its width and its
bytes. The RGB pixels follow, image after image. So a kernel may read a vector's length before any pixel.
"""

import numpy as np

ENTRY_BYTES = 32


def pack_bytes(shapes: np.ndarray) -> int:
    """`shapes` [N, 2] are heights and widths."""
    return ENTRY_BYTES * len(shapes) + 3 * int(shapes.prod(1, np.int64).sum())


def pack_table(shapes: np.ndarray) -> np.ndarray:
    """The first bytes of their pack."""
    sizes = 3 * shapes.prod(1, np.int64)
    starts = ENTRY_BYTES * len(shapes) + np.cumsum(sizes) - sizes
    return np.ascontiguousarray(np.column_stack([starts, shapes, sizes])).reshape(-1).view(np.uint8)
