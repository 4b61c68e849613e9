"""Affine maps of a uint8 image, with black outside it.

A map takes the centre of a new pixel to its place in the old image. Places are in Pillow's fixed point, so
the nearest pixel is the one that Pillow takes.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, types

from fastood.kernels.vectors import BYTE, INT, LONG, copy_bytes, exact, llvm_function, load, pointer, store

PIXELS = 8  # That `_sample` makes at once.
VECTOR = 4 * PIXELS  # Bytes.
OVERRUN = VECTOR  # Bytes that may be written past the result.
ONE = 1 << 16
MAX_SIDE = 8192  # Places must fit in 32 bits.
BORDER = 3  # Black pixels around the old image: one before it, and two after it.
LEVELS, SHORTS = ir.VectorType(BYTE, VECTOR), ir.VectorType(ir.IntType(16), VECTOR)


def _between(builder: Any, first: Any, second: Any, weight: Any) -> Any:
    """All are SHORTS. `weight` is the share of `second`, in 256ths."""
    eight, half = SHORTS([8] * VECTOR), SHORTS([128] * VECTOR)
    total = builder.add(builder.shl(first, eight), builder.mul(builder.sub(second, first), weight))
    return builder.lshr(builder.add(total, half), eight)


@llvm_function
def _blend(_: Any, first: Any, second: Any, weights: Any, out: Any) -> Any:
    """VECTOR bytes, each between those at two addresses, by the byte at `weights`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = (builder.zext(load(builder, LEVELS, each, LONG(0)), SHORTS) for each in arguments[:3])
        store(builder, builder.trunc(_between(builder, *values), LEVELS), arguments[3])
        return context.get_dummy_value()

    return types.void(*[types.int64] * 4), generate


def _sample(builder: Any, arguments: Any, bilinear: bool) -> None:
    image, height, width, x, y, x_step, y_step, destination = arguments
    ints = ir.VectorType(INT, PIXELS)

    def spread(value: Any) -> Any:
        one = builder.insert_element(ints(None), builder.trunc(value, INT), INT(0))
        return builder.shuffle_vector(one, one, ints(None))

    def places(first: Any, step: Any, length: Any) -> Any:
        at = builder.add(spread(first), builder.mul(spread(step), ints(list(range(PIXELS)))))
        lowest, highest = ints([-ONE] * PIXELS), spread(builder.mul(length, LONG(ONE)))
        at = builder.select(builder.icmp_signed(">", at, lowest), at, lowest)
        return builder.select(builder.icmp_signed("<", at, highest), at, highest)

    def gather(kind: Any, line: Any) -> Any:
        pixels = ir.VectorType(kind, PIXELS)(None)
        for at in range(PIXELS):
            offset = builder.sext(builder.extract_element(offsets, INT(at)), LONG)
            pixels = builder.insert_element(pixels, load(builder, kind, line, offset), INT(at))
        return pixels

    def weights(at: Any) -> Any:
        """The second byte of each place, once for each byte of its pixel."""
        own = builder.bitcast(at, LEVELS)
        order = ir.VectorType(INT, VECTOR)([lane // 4 * 4 + 1 for lane in range(VECTOR)])
        return builder.zext(builder.shuffle_vector(own, own, order), SHORTS)

    def across(line: Any) -> Any:
        pairs = gather(LONG, line)
        halves = pairs, builder.lshr(pairs, pairs.type([24] * PIXELS))
        left, right = (builder.bitcast(builder.trunc(each, ints), LEVELS) for each in halves)
        return _between(builder, builder.zext(left, SHORTS), builder.zext(right, SHORTS), weights(xs))

    xs, ys, sixteen = places(x, x_step, width), places(y, y_step, height), ints([16] * PIXELS)
    pitch = builder.mul(builder.add(width, LONG(BORDER)), LONG(3))
    columns = builder.mul(builder.ashr(xs, sixteen), ints([3] * PIXELS))
    offsets = builder.add(builder.mul(builder.ashr(ys, sixteen), spread(pitch)), columns)
    if bilinear:
        result = _between(builder, across(image), across(builder.add(image, pitch)), weights(ys))
        result = builder.trunc(result, LEVELS)
    else:
        result = builder.bitcast(gather(INT, image), LEVELS)
    order = [lane for lane in range(VECTOR) if lane % 4 < 3] + [0] * PIXELS
    store(builder, builder.shuffle_vector(result, result, ir.VectorType(INT, len(order))(order)), destination)


def _sampler(bilinear: bool) -> Any:
    @llvm_function
    def sample(
        _: Any, image: Any, height: Any, width: Any, x: Any, y: Any, x_step: Any, y_step: Any, out: Any
    ) -> Any:
        """PIXELS pixels from the place (x, y) on, a step apart. `image` has its border."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            _sample(builder, arguments, bilinear)
            return context.get_dummy_value()

        return types.void(*[types.int64] * 8), generate

    return sample


_nearest, _bilinear = _sampler(False), _sampler(True)


@exact
def spare_bytes(height: int, width: int) -> int:
    return 3 * (height + BORDER) * (width + BORDER) + OVERRUN


@njit(inline="always")
def _blacken(address: int, count: int) -> None:
    carray(pointer(address), count, np.uint8)[:] = 0


@njit(inline="always")
def _fixed(value: float) -> int:
    return math.floor(value * ONE + 0.5)


@exact
def warp(image: int, height: int, width: int, matrix: Any, bilinear: bool, spare: int) -> None:
    """In place. The old x and y are the two rows of `matrix`, six numbers, times the new (x, y, 1)."""
    old = _bordered(image, height, width, spare)
    # Bilinear places are counted from a pixel's centre, and their weights are rounded to eight bits.
    shift = ONE // 512 - ONE // 2 if bilinear else 0
    x = _fixed(matrix[2] + matrix[0] * 0.5 + matrix[1] * 0.5) + shift
    y = _fixed(matrix[5] + matrix[3] * 0.5 + matrix[4] * 0.5) + shift
    x_across, x_down = _fixed(matrix[0]), _fixed(matrix[1])
    y_across, y_down = _fixed(matrix[3]), _fixed(matrix[4])
    keeps_scale = x_across == ONE and y_down == ONE
    if keeps_scale and y_across == 0 and (not bilinear or matrix[5] == 0):
        _slide_lines(old, height, width, x, y >> 16, x_down, bilinear, image)
    elif keeps_scale and x_down == 0 and bilinear and matrix[2] == 0:
        _slide_columns(old, height, width, y, y_across, image)
    else:
        for line in range(height):
            for at in range(0, width, PIXELS):
                here = x + line * x_down + at * x_across, y + line * y_down + at * y_across
                out = image + 3 * (line * width + at)
                if bilinear:
                    _bilinear(old, height, width, here[0], here[1], x_across, y_across, out)
                else:
                    _nearest(old, height, width, here[0], here[1], x_across, y_across, out)


@exact
def _bordered(image: int, height: int, width: int, spare: int) -> int:
    """Copies the image into `spare`, and returns the address of its first pixel there."""
    size, pitch = 3 * width, 3 * (width + BORDER)
    old = spare + pitch + 3
    _blacken(spare, pitch + 3)
    for line in range(height):
        copy_bytes(image + line * size, old + line * pitch, size)
        _blacken(old + line * pitch + size, 3 * BORDER)
    _blacken(old + height * pitch, 2 * pitch)
    return old


@exact
def _slide_lines(
    old: int, height: int, width: int, x: int, top: int, step: int, bilinear: bool, out: int
) -> None:
    """Line `n` is the old line `top + n`, from the place `x + n * step` on. That needs no gathering."""
    weights = np.empty(VECTOR, np.uint8)
    for line in range(height):
        place, new = x + line * step, out + 3 * width * line
        start, stop = max(-1 - (place >> 16), 0), min(width - (place >> 16), width)
        if not 0 <= top + line < height or start >= stop:
            start = stop = 0
        source = old + 3 * ((top + line) * (width + BORDER) + (place >> 16))
        if bilinear:
            weights[:] = place >> 8 & 255
            for at in range(3 * start, 3 * stop, VECTOR):
                _blend(source + at, source + at + 3, np.int64(weights.ctypes.data), new + at)
        else:
            copy_bytes(source + 3 * start, new + 3 * start, 3 * (stop - start))
        _blacken(new, 3 * start)
        _blacken(new + 3 * stop, 3 * (width - stop))


@exact
def _slide_columns(old: int, height: int, width: int, y: int, step: int, out: int) -> None:
    """Column `n` is the old one from the place `y + n * step` on. Neighbours that slide alike go together."""
    places, pitch = y + step * np.arange(width), 3 * (width + BORDER)
    weights = np.zeros(3 * width + VECTOR, np.uint8)
    starts, runs = np.empty(width + 1, np.int64), 0
    for column in range(width):
        weights[3 * column : 3 * column + 3] = places[column] >> 8 & 255
        if column == 0 or places[column] >> 16 != places[column - 1] >> 16:
            starts[runs] = column
            runs += 1
    starts[runs] = width
    for line in range(height):
        for run in range(runs):
            row = line + (places[starts[run]] >> 16)
            source = old + (row if -1 <= row < height else height) * pitch
            for at in range(3 * starts[run], 3 * starts[run + 1], VECTOR):
                shares = np.int64(weights.ctypes.data) + at
                _blend(source + at, source + pitch + at, shares, out + 3 * width * line + at)
