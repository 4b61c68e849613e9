"""Carries out a list of operations on a uint8 image.

An operation is a row of `OPERATION` float64 values: its kind, then its arguments.
numba's disk cache watches this file alone. After changing one that it imports, clear `__pycache__`.
"""

import math
from typing import Any

import numpy as np
from numba import carray

from fastood.kernels import colours
from fastood.kernels.vectors import copy_bytes, exact, helper, pointer
from fastood.kernels.warping import spare_bytes, warp

OPERATION = 5
IDENTITY = 0
SHEAR_X, SHEAR_Y = 1, 2  # The slope; and 1 to sample bilinearly, or 0 for the nearest pixel.
ROTATE = 3  # Degrees, anticlockwise; and the same.
TRANSLATE_X, TRANSLATE_Y = 4, 5  # Pixels, of which a fraction is dropped.
BRIGHTNESS, CONTRAST, SATURATION, SHARPNESS = 6, 7, 8, 9  # What to add to a factor of 1.
HUE = 10  # Turns.
POSTERIZE = 11  # The bits to keep.
SOLARIZE = 12  # The least level to invert, from 0 to 1.
AUTOCONTRAST, EQUALIZE = 13, 14
ERASE = 15  # Top, left, height and width.
BRANCH = 16  # The number of one of AugMix's chains. What follows works on that copy of the image.
MERGE = 17  # The weights of the image and of its chains.
CHAINS = 3


@exact
def scratch_bytes(height: int, width: int) -> int:
    return (1 + CHAINS) * spare_bytes(height, width)


@exact
def apply_operations(
    operations: np.ndarray, image: int, height: int, width: int, fill: np.ndarray, scratch: int
) -> None:
    """In place, at the address `image`. `fill` is the colour of what is erased. See `warping.OVERRUN`."""
    frame, current = spare_bytes(height, width), image
    for operation in operations:
        kind = int(operation[0])
        if kind == BRANCH:
            current = scratch + (1 + int(operation[1])) * frame
            copy_bytes(image, current, 3 * height * width)
        elif kind == MERGE:
            _merge(image, scratch + frame, frame, 3 * height * width, operation[1:])
            current = image
        elif kind == ERASE:
            _erase(current, height, width, operation[1:], fill)
        elif SHEAR_X <= kind <= TRANSLATE_Y:
            if operation[1]:
                bilinear = kind <= ROTATE and operation[2] != 0
                warp(current, height, width, _matrix(kind, operation[1], height, width), bilinear, scratch)
        else:
            _recolour(kind, operation[1], current, height, width, scratch)


@exact
def _matrix(kind: int, amount: float, height: int, width: int) -> Any:
    if kind == SHEAR_X:
        return 1.0, amount, 0.0, 0.0, 1.0, 0.0
    if kind == SHEAR_Y:
        return 1.0, 0.0, 0.0, amount, 1.0, 0.0
    if kind == TRANSLATE_X:
        return 1.0, 0.0, -np.trunc(amount), 0.0, 1.0, 0.0
    if kind == TRANSLATE_Y:
        return 1.0, 0.0, 0.0, 0.0, 1.0, -np.trunc(amount)
    cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
    x, y = width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y


@exact
def _recolour(kind: int, amount: float, image: int, height: int, width: int, spare: int) -> None:
    count = height * width
    if kind == POSTERIZE:
        colours.posterize(image, count, int(amount))
    elif kind == SOLARIZE:
        colours.solarize(image, count, 255 * amount)
    elif kind == AUTOCONTRAST:
        colours.autocontrast(image, count)
    elif kind == EQUALIZE:
        colours.equalize(image, count)
    elif amount == 0:
        return
    elif kind == BRIGHTNESS:
        colours.adjust_brightness(image, count, 1 + amount)
    elif kind == CONTRAST:
        colours.adjust_contrast(image, count, 1 + amount)
    elif kind == SATURATION:
        colours.adjust_saturation(image, count, 1 + amount)
    elif kind == SHARPNESS:
        colours.adjust_sharpness(image, height, width, 1 + amount, spare)
    elif kind == HUE:
        colours.adjust_hue(image, count, amount)


@exact
def _erase(image: int, height: int, width: int, box: np.ndarray, fill: np.ndarray) -> None:
    top, left, lines, columns = int(box[0]), int(box[1]), int(box[2]), int(box[3])
    first = image + 3 * (top * width + left)
    pixels = carray(pointer(first), (columns, 3), np.uint8)
    for x in range(columns if lines else 0):
        for channel in range(3):
            pixels[x, channel] = fill[channel]
    for line in range(1, lines):
        copy_bytes(first, first + 3 * line * width, 3 * columns)


@helper
def _merge(image: int, chains: int, pitch: int, size: int, weights: np.ndarray) -> None:
    """In 16 bits, which is twice as fast as in floats. The weights' sum stays exactly 256."""
    levels = carray(pointer(image), size, np.uint8)
    first = carray(pointer(chains), size, np.uint8)
    second = carray(pointer(chains + pitch), size, np.uint8)
    third = carray(pointer(chains + 2 * pitch), size, np.uint8)
    ends = np.rint(256 * np.cumsum(weights)).astype(np.uint16)
    a, b, c, d = ends[0], np.uint16(ends[1] - ends[0]), np.uint16(ends[2] - ends[1]), np.uint16(256 - ends[2])
    for at in range(size):
        levels[at] = np.uint16(a * levels[at] + b * first[at] + c * second[at] + d * third[at]) >> 8
