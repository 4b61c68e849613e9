"""Changes to the colours of a uint8 image, in place, within a level of what torchvision gives on Pillow.

Only equalising uses a lookup table, since vector arithmetic is several times as fast as one.
"""

from typing import Any

import numpy as np
from numba import carray, njit

from fastood.kernels.vectors import copy_bytes, exact, helper, pointer

ZERO, HALF, ONE, WHITE = np.float32(0), np.float32(0.5), np.float32(1), np.float32(255)
TWO, THREE, FOUR, FIVE, SIX = (np.float32(each) for each in range(2, 7))
RED, GREEN, BLUE = 19595, 38470, 7471  # Pillow's weights in grey, of 65,536.
THIRTEENTH = 5042  # Of 65,536.
BLOCK = 384  # Bytes that are whole pixels and whole vectors.
LONG_BLOCK = 3072

inlined = njit(inline="always")


@inlined
def _levels(image: int, count: int) -> Any:
    return carray(pointer(image), 3 * count, np.uint8)


@inlined
def _byte(value: Any) -> Any:
    return np.uint8(min(max(np.int32(value), np.int32(0)), np.int32(255)))


@inlined
def _blend(base: Any, level: Any, factor: Any) -> Any:
    """Pillow's, which rounds down. A factor of 0 gives `base`, and one of 1 gives `level`."""
    return _byte(np.float32(base) + factor * (np.float32(level) - np.float32(base)))


@inlined
def _grey(levels: Any, pixel: int) -> Any:
    red, green, blue = levels[3 * pixel], levels[3 * pixel + 1], levels[3 * pixel + 2]
    return np.int32(np.uint32(RED * red + GREEN * green + BLUE * blue + 0x8000) >> 16)


@exact
def _fade(image: int, count: int, base: int, factor: float) -> None:
    levels, weight = _levels(image, count), np.float32(factor)
    for at in range(len(levels)):
        levels[at] = _blend(base, levels[at], weight)


@exact
def adjust_brightness(image: int, count: int, factor: float) -> None:
    """`image` is an address, and `count` its pixels."""
    _fade(image, count, np.int64(0), factor)


@exact
def adjust_contrast(image: int, count: int, factor: float) -> None:
    levels, total = _levels(image, count), 0
    for pixel in range(count):
        total += _grey(levels, pixel)
    _fade(image, count, int(total / count + 0.5), factor)


@exact
def adjust_saturation(image: int, count: int, factor: float) -> None:
    levels, weight = _levels(image, count), np.float32(factor)
    for pixel in range(count):
        grey = _grey(levels, pixel)
        levels[3 * pixel] = _blend(grey, levels[3 * pixel], weight)
        levels[3 * pixel + 1] = _blend(grey, levels[3 * pixel + 1], weight)
        levels[3 * pixel + 2] = _blend(grey, levels[3 * pixel + 2], weight)


@inlined
def _from_hue(sector: Any, highest: Any, spread: Any) -> Any:
    sector -= SIX * np.floor(sector * (ONE / SIX))
    return _byte(highest - spread * min(max(min(sector, FOUR - sector), ZERO), ONE) + HALF)


@helper
def adjust_hue(image: int, count: int, turns: float) -> None:
    """As torchvision does it on a tensor, since Pillow's hues have only eight bits."""
    levels, shift = _levels(image, count), np.float32(6 * turns)
    for pixel in range(count):
        red = np.float32(levels[3 * pixel])
        green = np.float32(levels[3 * pixel + 1])
        blue = np.float32(levels[3 * pixel + 2])
        highest = max(red, green, blue)
        spread = highest - min(red, green, blue)
        lead = blue - red + TWO * spread if highest == green else red - green + FOUR * spread
        lead = green - blue if highest == red else lead
        hue = lead / max(spread, ONE) + shift
        levels[3 * pixel] = _from_hue(hue + FIVE, highest, spread)
        levels[3 * pixel + 1] = _from_hue(hue + THREE, highest, spread)
        levels[3 * pixel + 2] = _from_hue(hue + ONE, highest, spread)


@exact
def adjust_sharpness(image: int, height: int, width: int, factor: float, spare: int) -> None:
    """Blends with a 3 x 3 blur whose centre counts five times. The edges stay as they are."""
    if min(height, width) < 3:
        return
    size, weight = 3 * width, np.float32(factor)
    copy_bytes(image, spare, height * size)
    # All the inner lines are taken as one, whose ends are put back afterwards.
    columns, blurred = np.empty(LONG_BLOCK + 6, np.uint16), np.empty(LONG_BLOCK, np.uint8)
    for start in range(0, (height - 2) * size - 6, LONG_BLOCK):
        count = min(LONG_BLOCK, (height - 2) * size - 6 - start)
        above = carray(pointer(spare + start), count + 6, np.uint8)
        middle = carray(pointer(spare + start + size), count + 6, np.uint8)
        below = carray(pointer(spare + start + 2 * size), count + 6, np.uint8)
        out = carray(pointer(image + start + size + 3), count, np.uint8)
        # Each loop has the narrowest type that holds its values, and so the most lanes.
        for at in range(count + 6):
            columns[at] = above[at] + middle[at] + below[at]
        for at in range(count):
            total = np.uint16(
                columns[at] + columns[at + 3] + columns[at + 6] + 4 * np.uint16(middle[at + 3]) + 6
            )
            blurred[at] = np.uint32(total * THIRTEENTH) >> 16
        for at in range(count):
            out[at] = _blend(blurred[at], middle[at + 3], weight)
    for line in range(1, height):
        copy_bytes(spare + line * size - 3, image + line * size - 3, 6)


@exact
def posterize(image: int, count: int, bits: int) -> None:
    levels, mask = _levels(image, count), np.uint8(0xFF00 >> bits)
    for at in range(len(levels)):
        levels[at] &= mask


@exact
def solarize(image: int, count: int, threshold: float) -> None:
    levels, least = _levels(image, count), np.uint8(np.ceil(threshold))
    for at in range(len(levels)):
        levels[at] ^= np.uint8(255 if levels[at] >= least else 0)


@exact
def autocontrast(image: int, count: int) -> None:
    levels = _levels(image, count)
    lows, highs = np.full(BLOCK, 255, np.uint8), np.zeros(BLOCK, np.uint8)
    for start in range(0, len(levels), BLOCK):
        block = levels[start : start + BLOCK]
        for at in range(len(block)):
            lows[at] = min(lows[at], block[at])
            highs[at] = max(highs[at], block[at])
    scales, offsets = np.ones(BLOCK, np.float32), np.zeros(BLOCK, np.float32)
    for channel in range(3):
        low, high = np.int64(lows[channel::3].min()), np.int64(highs[channel::3].max())
        if high > low:
            scales[channel::3] = 255.0 / (high - low)
            offsets[channel::3] = 0.001 - low * scales[channel]  # So that whole levels are not rounded down.
    for start in range(0, len(levels), BLOCK):
        block = levels[start : start + BLOCK]
        for at in range(len(block)):
            block[at] = _byte(block[at] * scales[at] + offsets[at])


@exact
def _histograms(image: int, count: int) -> np.ndarray:
    """[3, 256]. Neighbours are counted apart, since each would wait for the other to count the same level."""
    levels, counts = _levels(image, count), np.zeros((12, 256), np.uint32)
    for group in range(count // 4):
        for lane in range(12):
            counts[lane, levels[12 * group + lane]] += 1
    for at in range(count // 4 * 12, len(levels)):
        counts[at % 3, levels[at]] += 1
    for lane in range(3, 12):
        for level in range(256):
            counts[lane % 3, level] += counts[lane, level]
    return counts[:3]


@exact
def equalize(image: int, count: int) -> None:
    levels, counts = _levels(image, count), _histograms(image, count)
    tables = np.empty((3, 256), np.uint8)
    for channel in range(3):
        brightest = 255
        while not counts[channel, brightest]:
            brightest -= 1
        step = np.uint32((count - np.int64(counts[channel, brightest])) // 255)
        below = np.uint32(step // 2)
        for level in range(256):
            tables[channel, level] = np.minimum(below // step, np.uint32(255)) if step else level
            below = np.uint32(below + counts[channel, level])
    # Three words are four pixels. They take a quarter of the loads and stores.
    words = carray(pointer(image), count // 4 * 3, np.uint32)
    for group in range(count // 4):
        for word in range(3):
            old, new = words[3 * group + word], np.int64(0)
            for lane in range(4):
                new |= np.int64(tables[(word + lane) % 3, old >> 8 * lane & 255]) << 8 * lane
            words[3 * group + word] = new
    for at in range(4 * len(words), len(levels)):
        levels[at] = tables[at % 3, levels[at]]
