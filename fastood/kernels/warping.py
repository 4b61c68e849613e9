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
OVERRUN = 4 * PIXELS  # Bytes that may be written past the result.
ONE = 1 << 16
MAX_SIDE = 8192  # Places must fit in 32 bits.
BORDER = 3  # Black pixels around the old image: one before it, and two after it.
SHORT = ir.IntType(16)


def _sample(builder: Any, arguments: Any, bilinear: bool) -> None:
    image, height, width, x, y, x_step, y_step, destination = arguments
    ints, levels = ir.VectorType(INT, PIXELS), ir.VectorType(BYTE, 4 * PIXELS)
    shorts = ir.VectorType(SHORT, 4 * PIXELS)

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
        own = builder.bitcast(at, levels)
        order = ir.VectorType(INT, 4 * PIXELS)([lane // 4 * 4 + 1 for lane in range(4 * PIXELS)])
        return builder.zext(builder.shuffle_vector(own, own, order), shorts)

    def between(first: Any, second: Any, weight: Any) -> Any:
        eight, half = shorts([8] * 4 * PIXELS), shorts([128] * 4 * PIXELS)
        total = builder.add(builder.shl(first, eight), builder.mul(builder.sub(second, first), weight))
        return builder.lshr(builder.add(total, half), eight)

    def across(line: Any) -> Any:
        pairs = gather(LONG, line)
        halves = pairs, builder.lshr(pairs, pairs.type([24] * PIXELS))
        left, right = (builder.bitcast(builder.trunc(each, ints), levels) for each in halves)
        return between(builder.zext(left, shorts), builder.zext(right, shorts), weights(xs))

    xs, ys, sixteen = places(x, x_step, width), places(y, y_step, height), ints([16] * PIXELS)
    pitch = builder.mul(builder.add(width, LONG(BORDER)), LONG(3))
    columns = builder.mul(builder.ashr(xs, sixteen), ints([3] * PIXELS))
    offsets = builder.add(builder.mul(builder.ashr(ys, sixteen), spread(pitch)), columns)
    if bilinear:
        result = between(across(image), across(builder.add(image, pitch)), weights(ys))
        result = builder.trunc(result, levels)
    else:
        result = builder.bitcast(gather(INT, image), levels)
    order = [lane for lane in range(4 * PIXELS) if lane % 4 < 3] + [0] * PIXELS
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
    size, pitch = 3 * width, 3 * (width + BORDER)
    old = spare + pitch + 3
    _blacken(spare, spare_bytes(height, width))
    for line in range(height):
        copy_bytes(image + line * size, old + line * pitch, size)

    # Bilinear places are counted from a pixel's centre, and their weights are rounded to eight bits.
    shift = ONE // 512 - ONE // 2 if bilinear else 0
    x_step, y_step = _fixed(matrix[0]), _fixed(matrix[3])
    first_x = _fixed(matrix[2] + matrix[0] * 0.5 + matrix[1] * 0.5) + shift
    first_y = _fixed(matrix[5] + matrix[3] * 0.5 + matrix[4] * 0.5) + shift
    for line in range(height):
        x, y = first_x + line * _fixed(matrix[1]), first_y + line * _fixed(matrix[4])
        out = image + line * size
        if bilinear:
            for at in range(0, width, PIXELS):
                _bilinear(old, height, width, x + at * x_step, y + at * y_step, x_step, y_step, out + 3 * at)
        elif x_step == ONE and y_step == 0:  # The line has only moved.
            start, stop = max(-(x >> 16), 0), min(width - (x >> 16), width)
            _blacken(out, size)
            if 0 <= y >> 16 < height and start < stop:
                source = old + (y >> 16) * pitch + 3 * (start + (x >> 16))
                copy_bytes(source, out + 3 * start, 3 * (stop - start))
        else:
            for at in range(0, width, PIXELS):
                _nearest(old, height, width, x + at * x_step, y + at * y_step, x_step, y_step, out + 3 * at)
