"""3x3 convolutions with a fraction of the multiplications: Winograd's F(m x m, 3x3), after Lavin and Gray.

A map is cut into tiles of m x m outputs. The inputs of a tile, and each filter, become (m + 2)**2 values for
each channel, called planes. There the convolution is one product of matrices a plane, and the results are
transformed back. A thread takes a few tiles at a time through all three steps, so they stay in its cache.

Maps are float32 [images, height, width, channels], with a multiple of LANES channels, and padded by one zero.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import njit, prange

from fastood.kernels.elements import share_of
from fastood.kernels.pooling import pool_image, unpool_image
from fastood.kernels.products import COLUMNS, ROWS, multiply_block, sandwiches
from fastood.kernels.vectors import helper, prefetch, threaded

# The error grows with the side: at 8 it is 2e-5 of the outputs, where bfloat16's is 4e-3.
TILES = range(2, 9)
CACHE_LINE = 64
GROUP = 16 * ROWS  # Tiles that go through the steps together.
# In multiplications of the product: transforming one value of a tile, and one of a filter.
TILE_COST, FILTER_COST = 12, 30


def best_tile(count: int, height: int, width: int, inputs: int, outputs: int) -> tuple[int, int]:
    """The side of the tiles that make these outputs soonest, and their cost in multiplications."""

    def cost(side: int) -> int:
        tiles = count * _tiles_along.py_func(height, side) * _tiles_along.py_func(width, side)
        of_tile = inputs * outputs + TILE_COST * (inputs + outputs)
        return (side + 2) ** 2 * (tiles * of_tile + FILTER_COST * inputs * outputs)

    side = min(TILES, key=cost)
    return side, cost(side)


@cache
def _transforms(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom and Cook's matrices for the inputs, the filters and the outputs.

    They evaluate at infinity, at pairs of opposite points, which share half their work, and at 0 if a point
    is left. The points' spread is the one that gave the least error.
    """
    size = side + 2
    positive = np.tan(np.pi * np.arange(1, (size + 1) // 2) / size) ** -0.8
    points = np.array([*positive, *-positive, 0][: size - 1])

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return np.linalg.inv(powers(size)).T.round(12), powers(3), powers(side).T


def _transform(kind: int, transposed: bool = False, adding: bool = False) -> Any:
    matrices = {side: _transforms(side)[kind] for side in TILES}
    return sandwiches({side: each.T if transposed else each for side, each in matrices.items()}, adding)


# The backward pass is the same steps transposed.
_from_inputs, _add_to_inputs = _transform(0), _transform(0, transposed=True, adding=True)
_from_filters, _add_to_filters = _transform(1), _transform(1, transposed=True, adding=True)
_to_outputs, _from_outputs = _transform(2), _transform(2, transposed=True)


@threaded
def filter_planes(filters: Any, side: int, planes: Any, threads: int) -> None:
    """Transforms `filters` [3, 3, rows, columns] into `planes`, which `new_planes` has made."""
    for thread in prange(threads):
        first, last = share_of(filters.shape[2], thread, threads)
        _filter_planes(filters, side, planes, first, last)


@threaded
def convolve(maps: Any, planes: Any, side: int, out: Any, winners: Any, threads: int) -> None:
    """`planes` are of filters [3, 3, inputs, outputs]. With `winners`, uint8 like `out`, it also pools."""
    for thread in prange(threads):
        first, last = share_of(len(maps), thread, threads)
        _convolve(maps[first:last], planes, side, out[first:last], winners[first:last])


@threaded
def convolve_back(
    maps: Any, planes: Any, side: int, slopes: Any, winners: Any, map_slopes: Any, filter_slopes: Any
) -> None:
    """From the outputs' `slopes`, fill `map_slopes` and `filter_slopes`. Either may have no images or taps.

    `planes` are of filters [3, 3, outputs, inputs]. `filter_slopes` is [threads, 9, inputs, outputs].
    """
    for thread in prange(len(filter_slopes)):
        first, last = share_of(len(maps), thread, len(filter_slopes))
        own = slice(first, last)
        _convolve_back(
            maps[own], planes, side, slopes[own], winners[own], map_slopes[own], filter_slopes[thread]
        )


@helper
def _convolve(maps: Any, planes: Any, side: int, out: Any, winners: Any) -> None:
    inputs, outputs, pooled = maps.shape[3], out.shape[3], len(winners) > 0
    whole = _before_pooling(out, pooled)
    grid, here, there = _grid(whole, side), np.empty(len(planes), np.int64), np.empty(len(planes), np.int64)
    given, made = new_planes(side, GROUP, inputs), new_planes(side, GROUP, outputs)
    zeros, waste = np.zeros(inputs, np.float32), np.empty(outputs, np.float32)
    of_image = grid[0] * grid[1]
    for first in range(0, len(maps) * of_image, GROUP):
        count = min(GROUP, len(maps) * of_image - first)
        for at in range(count):
            image, top, left = _corner(first + at, grid, side)
            patch = _window(maps, image, top - 1, left - 1, side + 2, zeros, here)
            _from_inputs(side, patch, _across(given, at, there), inputs)
        _multiply(given, False, planes, made, (count, inputs, outputs), False)
        for at in range(count):
            image, top, left = _corner(first + at, grid, side)
            tile = _window(whole, 0 if pooled else image, top, left, side, waste, there)
            _to_outputs(side, _across(made, at, here), tile, outputs)
            if pooled and (first + at + 1) % of_image == 0:
                pool_image(whole[0], out[image], winners[image])


@helper
def _convolve_back(
    maps: Any, planes: Any, side: int, slopes: Any, winners: Any, map_slopes: Any, filter_slopes: Any
) -> None:
    inputs, outputs, pooled = maps.shape[3], slopes.shape[3], len(winners) > 0
    whole, of_filters = _before_pooling(slopes, pooled), len(filter_slopes) > 0
    grid, here, there = _grid(whole, side), np.empty(len(planes), np.int64), np.empty(len(planes), np.int64)
    given, made = new_planes(side, GROUP, inputs), new_planes(side, GROUP, outputs)
    sums = new_planes(side, inputs * of_filters, outputs)
    zeros, waste = np.zeros(max(inputs, outputs), np.float32), np.zeros(inputs, np.float32)
    of_image = grid[0] * grid[1]
    for first in range(0, len(maps) * of_image, GROUP):
        count = min(GROUP, len(maps) * of_image - first)
        for at in range(count):
            image, top, left = _corner(first + at, grid, side)
            if of_filters:
                patch = _window(maps, image, top - 1, left - 1, side + 2, zeros, here)
                _from_inputs(side, patch, _across(given, at, there), inputs)
            if pooled and top == left == 0:
                unpool_image(slopes[image], winners[image], whole[0])
            tile = _window(whole, 0 if pooled else image, top, left, side, zeros, here)
            _from_outputs(side, tile, _across(made, at, there), outputs)
        if of_filters:
            _multiply(given, True, made, sums, (inputs, count, outputs), first > 0)
        if len(map_slopes):
            _multiply(made, False, planes, given, (count, outputs, inputs), False)
            for at in range(count):
                image, top, left = _corner(first + at, grid, side)
                if top == left == 0:  # Only now, so that the image is in the cache when it is added to.
                    map_slopes[image].ravel()[:] = 0
                patch = _window(map_slopes, image, top - 1, left - 1, side + 2, waste, there)
                _add_to_inputs(side, _across(given, at, here), patch, inputs)
    filter_slopes[:] = 0
    for at in range(inputs if of_filters and len(maps) else 0):
        _add_to_filters(side, _across(sums, at, here), _across(filter_slopes, at, there), outputs)


@helper
def _filter_planes(filters: Any, side: int, planes: Any, first: int, last: int) -> None:
    rows, columns = filters.shape[2:]
    taps = filters.reshape(9, rows, columns)
    here, there = np.empty(len(planes), np.int64), np.empty(len(planes), np.int64)
    for at in range(first, last):
        _from_filters(side, _across(taps, at, here), _across(planes, at, there), columns)


@helper
def new_planes(side: int, rows: int, columns: int) -> Any:
    """Room for [planes, rows, columns] in whole blocks. The columns beyond those asked for are zero.

    Rows and planes lie an odd number of cache lines apart, or they would all want the same few sets of it.
    """
    shape = (side + 2) ** 2, (rows + ROWS - 1) | 1, (_tiles_along(columns, COLUMNS) | 1) * COLUMNS
    size = shape[0] * shape[1] * shape[2]
    values = np.empty(size + COLUMNS, np.float32)
    start = -np.int64(values.ctypes.data) // 4 % COLUMNS
    planes = values[start : start + size].reshape(shape)
    planes[:, :, columns:] = 0  # Stray bits may be denormal numbers, which are slow to multiply.
    return planes


@helper
def _multiply(left: Any, turned: bool, right: Any, out: Any, sizes: Any, adding: bool) -> None:
    """Plane by plane. `sizes` has the rows of `out`, the depth, and the columns of `out`."""
    rows, depth, columns = sizes
    row_step, column_step = (4, left.strides[1]) if turned else (left.strides[1], 4)
    blocks = _tiles_along(rows, ROWS) * _tiles_along(columns, COLUMNS)
    for plane in range(len(out)):
        one, other, result = _address(left, plane), _address(right, plane), _address(out, plane)
        block = 0
        for column in range(0, columns, COLUMNS):
            for row in range(0, rows, ROWS):
                _fetch_ahead(left, plane + 1, block, blocks)
                _fetch_ahead(right, plane + 1, block, blocks)
                _fetch_ahead(out, plane + 1, block, blocks)
                block += 1
                multiply_block(
                    (one + row * row_step, row_step, column_step),
                    (other + 4 * column, right.strides[1]),
                    (result + row * out.strides[1] + 4 * column, out.strides[1]),
                    depth,
                    adding,
                )


@njit(inline="always")
def _fetch_ahead(planes: Any, plane: int, part: int, parts: int) -> None:
    """The planes together outgrow a core's own cache, so each block asks for its share of the next one."""
    share = (planes.strides[0] // CACHE_LINE // parts + 1) * CACHE_LINE
    for offset in range(part * share, (part + 1) * share, CACHE_LINE):
        prefetch(np.int64(planes.ctypes.data) + plane * planes.strides[0] + offset)


@helper
def _before_pooling(out: Any, pooled: bool) -> Any:
    """`out` itself or, if it is pooled, room for one image's outputs."""
    return np.empty((1, 2 * out.shape[1], 2 * out.shape[2], out.shape[3]), np.float32) if pooled else out


@helper
def _tiles_along(length: int, side: int) -> int:
    return (length + side - 1) // side


@helper
def _grid(out: Any, side: int) -> tuple[int, int]:
    """Tiles down and across."""
    return _tiles_along(out.shape[1], side), _tiles_along(out.shape[2], side)


@helper
def _corner(tile: int, grid: tuple[int, int], side: int) -> tuple[int, int, int]:
    """The image, top and left of a tile's outputs."""
    return tile // (grid[0] * grid[1]), tile // grid[1] % grid[0] * side, tile % grid[1] * side


@helper
def _address(array: Any, at: int) -> int:
    return np.int64(array.ctypes.data) + at * array.strides[0]


@helper
def _window(maps: Any, image: int, top: int, left: int, side: int, outside: Any, table: Any) -> int:
    """A table of the pixels of a square. Those beyond the map lie at `outside`."""
    start, nowhere = _address(maps, image), _address(outside, 0)
    for y in range(top, top + side):
        for x in range(left, left + side):
            inside = 0 <= y < maps.shape[1] and 0 <= x < maps.shape[2]
            pixel = start + y * maps.strides[1] + x * maps.strides[2]
            table[(y - top) * side + x - left] = pixel if inside else nowhere
    return _address(table, 0)


@helper
def _across(planes: Any, row: int, table: Any) -> int:
    """A table of that row in each plane."""
    start = _address(planes, 0) + row * planes.strides[1]
    for plane in range(len(planes)):
        table[plane] = start + plane * planes.strides[0]
    return _address(table, 0)
