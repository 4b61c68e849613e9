"""BatchNorm and GELU as one: two passes over the maps each way, and no map kept but the input.

Maps are [places, channels], of float32 or bfloat16.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, prange

from fastood.kernels.elements import narrowed, share_of, widened
from fastood.kernels.vectors import helper, threaded

REACH = np.float32(4.75)  # Beyond this, GELU and its slope are those of ReLU to five places.
DEGREE = 11
RUN = 256  # Places that are summed in float32 before the sum moves to float64.
HALF, ONE, TWO = np.float32(0.5), np.float32(1), np.float32(2)


def _odd_polynomial(function: Callable[[float], float]) -> tuple[np.float32, ...]:
    """P with function(z) = 1/2 + z P(t), where t runs from -1 to 1 as z**2 does from 0 to REACH**2."""
    t = np.polynomial.chebyshev.chebpts1(4 * DEGREE)
    z = float(REACH) * np.sqrt((t + 1) / 2)
    values = [(function(each) - 0.5) / each for each in z]
    return tuple(np.float32(each) for each in np.polyfit(t, values, DEGREE, w=z))


def _normal(z: float) -> float:
    return (1 + math.erf(z / math.sqrt(2))) / 2


# The library's erf and exp take one value at a time, and a polynomial takes a vector.
NORMAL = _odd_polynomial(_normal)
GELU_SLOPE = _odd_polynomial(lambda z: _normal(z) + z * math.exp(-z * z / 2) / math.sqrt(2 * math.pi))


@njit(inline="always")
def _step(coefficients: Any, z: Any) -> Any:
    """A function that rises from 0 to 1, by its odd polynomial."""
    t, total = z * z * (TWO / (REACH * REACH)) - ONE, coefficients[0]
    for at in range(1, DEGREE + 1):
        total = total * t + coefficients[at]
    return HALF + z * total if abs(z) < REACH else np.float32(z > 0)


@threaded
def moments(maps: Any, sums: Any) -> None:
    """Adds to float64 [threads, 2, channels] the values and their squares, less the first place's value.

    Without that shift, the variance would be a difference of two large numbers.
    """
    for thread in prange(len(sums)):
        first, last = share_of(len(maps), thread, len(sums))
        _moments(maps[first:last], maps[0], sums[thread])


@threaded
def activate(maps: Any, affine: Any, out: Any, threads: int) -> None:
    """`out` is GELU of `maps` times `affine[0]`, plus `affine[1]`."""
    for thread in prange(threads):
        first, last = share_of(len(maps), thread, threads)
        _activate(maps[first:last], affine[0], affine[1], out[first:last])


@threaded
def activate_back(maps: Any, affine: Any, slopes: Any, out: Any, sums: Any) -> None:
    """`out` gets the slopes of GELU's inputs. `sums` gains those, and their products with the inputs."""
    for thread in prange(len(sums)):
        first, last = share_of(len(maps), thread, len(sums))
        own = slice(first, last)
        _activate_back(maps[own], affine[0], affine[1], slopes[own], out[own], sums[thread])


@threaded
def normalise_back(maps: Any, factors: Any, slopes: Any, threads: int) -> None:
    """`slopes` becomes `factors[0] * slopes + factors[1] * maps + factors[2]`."""
    for thread in prange(threads):
        first, last = share_of(len(maps), thread, threads)
        _normalise_back(maps[first:last], factors[0], factors[1], factors[2], slopes[first:last])


@helper
def _moments(maps: Any, origin: Any, sums: Any) -> None:
    for start in range(0, len(maps), RUN):
        total, squares = np.zeros(maps.shape[1], np.float32), np.zeros(maps.shape[1], np.float32)
        for place in range(start, min(start + RUN, len(maps))):
            for at in range(maps.shape[1]):
                value = widened(maps[place, at]) - widened(origin[at])
                total[at] += value
                squares[at] += value * value
        sums[0] += total
        sums[1] += squares


@helper
def _activate(maps: Any, scale: Any, shift: Any, out: Any) -> None:
    for place in range(len(maps)):
        for at in range(maps.shape[1]):
            z = widened(maps[place, at]) * scale[at] + shift[at]
            out[place, at] = narrowed(z * _step(NORMAL, z), out)


@helper
def _activate_back(maps: Any, scale: Any, shift: Any, slopes: Any, out: Any, sums: Any) -> None:
    for start in range(0, len(maps), RUN):
        total, products = np.zeros(maps.shape[1], np.float32), np.zeros(maps.shape[1], np.float32)
        for place in range(start, min(start + RUN, len(maps))):
            for at in range(maps.shape[1]):
                z = widened(maps[place, at]) * scale[at] + shift[at]
                slope = widened(slopes[place, at]) * _step(GELU_SLOPE, z)
                out[place, at] = narrowed(slope, out)
                total[at] += slope
                products[at] += slope * z
        sums[0] += total
        sums[1] += products


@helper
def _normalise_back(maps: Any, of_slopes: Any, of_maps: Any, shift: Any, slopes: Any) -> None:
    for place in range(len(maps)):
        for at in range(maps.shape[1]):
            value = widened(slopes[place, at]) * of_slopes[at] + widened(maps[place, at]) * of_maps[at]
            slopes[place, at] = narrowed(value + shift[at], slopes)
