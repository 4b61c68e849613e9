"""3x3 convolutions with a quarter of the multiplications: Winograd's F(4x4, 3x3), after Lavin and Gray.

A map is cut into tiles of 4x4 outputs. The 6x6 inputs of a tile, and each filter, become 36 values for each
channel. There the convolution is 36 products of matrices, whose results are transformed back. A thread
takes a few tiles at a time through all three steps, so that they stay in its cache.

Maps are float32 [images, height, width, channels], with a multiple of LANES channels, and padded by one zero.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from fastood.kernels.products import COLUMNS, ROWS, multiply_block, sandwich
from fastood.kernels.vectors import helper, prefetch
from fastood.system.jit import cached_jit

TILE, PATCH, PLANES = 4, 6, 36
CACHE_LINE = 64
GROUP = 16 * ROWS  # Tiles that go through the steps together.

# Evaluation at 0, 1, -1, 2, -2 and infinity.
OF_INPUTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    float,
)
OF_FILTERS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
TO_OUTPUTS = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], float
)

# The backward pass is the same steps transposed.
_from_inputs, _add_to_inputs = sandwich(OF_INPUTS), sandwich(OF_INPUTS.T, adding=True)
_from_filters, _add_to_filters = sandwich(OF_FILTERS), sandwich(OF_FILTERS.T, adding=True)
_to_outputs, _from_outputs = sandwich(TO_OUTPUTS), sandwich(TO_OUTPUTS.T)

threaded = cached_jit(parallel=True, nogil=True, error_model="numpy")


@threaded
def convolve(maps: Any, filters: Any, out: Any, winners: Any, threads: int) -> None:
    """`filters` is [3, 3, inputs, outputs]. With `winners`, uint8 like `out`, each 2x2 square is pooled."""
    planes = _filter_planes(filters)
    for thread in prange(threads):
        own = slice(len(maps) * np.int64(thread) // threads, len(maps) * (np.int64(thread) + 1) // threads)
        _convolve(maps[own], planes, out[own], winners[own])


@threaded
def convolve_back(
    maps: Any, turned_filters: Any, slopes: Any, winners: Any, map_slopes: Any, filter_slopes: Any
) -> None:
    """From the outputs' `slopes`, fill `map_slopes` (unless it is empty) and `filter_slopes`.

    `turned_filters` is [3, 3, outputs, inputs]. `filter_slopes` is [threads, 3, 3, inputs, outputs].
    """
    planes, threads = _filter_planes(turned_filters), len(filter_slopes)
    for thread in prange(threads):
        own = slice(len(maps) * np.int64(thread) // threads, len(maps) * (np.int64(thread) + 1) // threads)
        _convolve_back(maps[own], planes, slopes[own], winners[own], map_slopes[own], filter_slopes[thread])


@helper
def _convolve(maps: Any, filter_planes: Any, out: Any, winners: Any) -> None:
    inputs, outputs, pooled = maps.shape[3], out.shape[3], len(winners) > 0
    grid, here, there = _grid(out, pooled), np.empty(PLANES, np.int64), np.empty(PLANES, np.int64)
    given, made = _planes(GROUP, inputs), _planes(GROUP, outputs)
    zeros, square = np.zeros(inputs, np.float32), np.empty((1, TILE, TILE, outputs), np.float32)
    tiles = len(maps) * grid[0] * grid[1]
    for first in range(0, tiles, GROUP):
        count = min(GROUP, tiles - first)
        for at in range(count):
            patch = _window(maps, _corner(first + at, grid), PATCH, zeros, here)
            _from_inputs(patch, _across(given, at, there), inputs)
        _multiply(given, False, filter_planes, made, (count, inputs, outputs), False)
        for at in range(count):
            corner = _corner(first + at, grid)
            if pooled:
                _to_outputs(_across(made, at, here), _window(square, (0, 0, 0), TILE, square, there), outputs)
                _pool(square[0], corner, out, winners)
            else:
                _to_outputs(_across(made, at, here), _window(out, corner, TILE, square, there), outputs)


@helper
def _convolve_back(
    maps: Any, filter_planes: Any, slopes: Any, winners: Any, map_slopes: Any, filter_slopes: Any
) -> None:
    inputs, outputs, pooled = maps.shape[3], slopes.shape[3], len(winners) > 0
    grid, here, there = _grid(slopes, pooled), np.empty(PLANES, np.int64), np.empty(PLANES, np.int64)
    given, made, sums = _planes(GROUP, inputs), _planes(GROUP, outputs), _planes(inputs, outputs)
    zeros, waste = np.zeros(max(inputs, outputs), np.float32), np.zeros(inputs, np.float32)
    square = np.empty((1, TILE, TILE, outputs), np.float32)
    tiles, cleared = len(maps) * grid[0] * grid[1], 0
    for first in range(0, tiles, GROUP):
        count = min(GROUP, tiles - first)
        for at in range(count):
            corner = _corner(first + at, grid)
            _from_inputs(_window(maps, corner, PATCH, zeros, here), _across(given, at, there), inputs)
            if pooled:
                _unpool(slopes, winners, corner, square[0])
                tile = _window(square, (0, 0, 0), TILE, zeros, here)
            else:
                tile = _window(slopes, corner, TILE, zeros, here)
            _from_outputs(tile, _across(made, at, there), outputs)
        _multiply(given, True, made, sums, (inputs, count, outputs), True)
        if len(map_slopes):
            _multiply(made, False, filter_planes, given, (count, outputs, inputs), False)
            for at in range(count):
                corner = _corner(first + at, grid)
                if corner[0] == cleared:  # Only now, so that the image is in the cache when it is added to.
                    map_slopes[cleared].ravel()[:] = 0
                    cleared += 1
                patch = _window(map_slopes, corner, PATCH, waste, there)
                _add_to_inputs(_across(given, at, here), patch, inputs)
    filter_slopes[:] = 0
    taps = filter_slopes.reshape(9, inputs, outputs)
    for at in range(inputs):
        _add_to_filters(_across(sums, at, here), _across(taps, at, there), outputs)


@helper
def _filter_planes(filters: Any) -> Any:
    rows, columns = filters.shape[2:]
    taps, planes = filters.reshape(9, rows, columns), _planes(rows, columns)
    here, there = np.empty(PLANES, np.int64), np.empty(PLANES, np.int64)
    for at in range(rows):
        _from_filters(_across(taps, at, here), _across(planes, at, there), columns)
    return planes


@helper
def _planes(rows: int, columns: int) -> Any:
    """Zeros [PLANES, rows, columns], with room for whole blocks.

    Rows and planes lie an odd number of cache lines apart, or they would all want the same few sets of it.
    """
    shape = PLANES, (rows + ROWS - 1) | 1, (-(-columns // COLUMNS) | 1) * COLUMNS
    size = shape[0] * shape[1] * shape[2]
    values = np.zeros(size + COLUMNS, np.float32)
    start = -np.int64(values.ctypes.data) // 4 % COLUMNS
    return values[start : start + size].reshape(shape)


@helper
def _multiply(left: Any, turned: bool, right: Any, out: Any, sizes: Any, adding: bool) -> None:
    """Plane by plane. `sizes` has the rows of `out`, the depth, and the columns of `out`."""
    rows, depth, columns = sizes
    row_step, column_step = (4, left.strides[1]) if turned else (left.strides[1], 4)
    blocks = -(-rows // ROWS) * -(-columns // COLUMNS)
    for plane in range(PLANES):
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
def _grid(out: Any, pooled: bool) -> tuple[int, int]:
    """Tiles down and across."""
    side = TILE // 2 if pooled else TILE
    return -(-out.shape[1] // side), -(-out.shape[2] // side)


@helper
def _corner(tile: int, grid: tuple[int, int]) -> tuple[int, int, int]:
    """The image, top and left of a tile's outputs."""
    return tile // (grid[0] * grid[1]), tile // grid[1] % grid[0] * TILE, tile % grid[1] * TILE


@helper
def _address(array: Any, at: int) -> int:
    return np.int64(array.ctypes.data) + at * array.strides[0]


@helper
def _window(maps: Any, corner: Any, side: int, outside: Any, table: Any) -> int:
    """A table of the pixels of a tile, or of the patch around it. Those beyond the map lie at `outside`."""
    top, left = corner[1] - (side - TILE) // 2, corner[2] - (side - TILE) // 2
    for y in range(top, top + side):
        for x in range(left, left + side):
            inside = 0 <= y < maps.shape[1] and 0 <= x < maps.shape[2]
            pixel = _address(maps, corner[0]) + y * maps.strides[1] + x * maps.strides[2]
            table[(y - top) * side + x - left] = pixel if inside else _address(outside, 0)
    return _address(table, 0)


@helper
def _across(planes: Any, row: int, table: Any) -> int:
    """A table of that row in each plane."""
    for plane in range(len(planes)):
        table[plane] = _address(planes, plane) + row * planes.strides[1]
    return _address(table, 0)


@helper
def _pool(square: Any, corner: Any, out: Any, winners: Any) -> None:
    image, top, left = corner[0], corner[1] // 2, corner[2] // 2
    for y in range(min(2, out.shape[1] - top)):
        for x in range(min(2, out.shape[2] - left)):
            a, b = square[2 * y, 2 * x], square[2 * y, 2 * x + 1]
            c, d = square[2 * y + 1, 2 * x], square[2 * y + 1, 2 * x + 1]
            largest, winner = out[image, top + y, left + x], winners[image, top + y, left + x]
            for at in range(len(largest)):
                upper, lower = max(a[at], b[at]), max(c[at], d[at])
                largest[at] = max(upper, lower)
                first, second = np.uint8(b[at] > a[at]), np.uint8(2 + (d[at] > c[at]))
                winner[at] = second if lower > upper else first


@helper
def _unpool(slopes: Any, winners: Any, corner: Any, square: Any) -> None:
    for y in range(TILE):
        for x in range(TILE):
            row, column, place = (corner[1] + y) // 2, (corner[2] + x) // 2, np.uint8(y % 2 * 2 + x % 2)
            own = square[y, x]
            if row < slopes.shape[1] and column < slopes.shape[2]:
                slope, winner = slopes[corner[0], row, column], winners[corner[0], row, column]
                for at in range(len(own)):
                    own[at] = slope[at] * np.float32(winner[at] == place)
            else:
                own[:] = 0
