"""Pooling of 2x2 squares, which remembers each winner in one byte where torch takes eight.

Maps are [images, height, width, channels]. A last row or column that is in no square is left out.
"""

from typing import Any

import numpy as np
from numba import prange

from fastood.kernels.elements import narrowed, widened
from fastood.kernels.vectors import exact, threaded


@threaded
def pool(maps: Any, out: Any, winners: Any) -> None:
    for image in prange(len(maps)):
        pool_image(maps[image], out[image], winners[image])


@threaded
def unpool(slopes: Any, winners: Any, map_slopes: Any) -> None:
    for image in prange(len(slopes)):
        unpool_image(slopes[image], winners[image], map_slopes[image])


@exact
def pool_image(image: Any, out: Any, winners: Any) -> None:
    """On a tie the first wins, as in torch."""
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            for at in range(out.shape[2]):
                a, b = widened(image[2 * y, 2 * x, at]), widened(image[2 * y, 2 * x + 1, at])
                c, d = widened(image[2 * y + 1, 2 * x, at]), widened(image[2 * y + 1, 2 * x + 1, at])
                upper, lower = max(a, b), max(c, d)
                first, second = np.uint8(b > a), np.uint8(2 + (d > c))
                out[y, x, at] = narrowed(max(upper, lower), out)
                winners[y, x, at] = second if lower > upper else first


@exact
def unpool_image(slopes: Any, winners: Any, image: Any) -> None:
    zero = narrowed(np.float32(0), image)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            own, place = image[y, x], np.uint8(y % 2 * 2 + x % 2)
            if y // 2 < slopes.shape[0] and x // 2 < slopes.shape[1]:
                slope, winner = slopes[y // 2, x // 2], winners[y // 2, x // 2]
                for at in range(len(own)):
                    value = slope[at]
                    own[at] = value if winner[at] == place else zero
            else:
                own[:] = zero
