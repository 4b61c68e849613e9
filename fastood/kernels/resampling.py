"""Pillow's antialiased bilinear and bicubic resize, byte for byte: one direction, rounded, then the other.

A *tap* is one of the neighbouring pixels whose weighted sum makes a new one.
"""

from typing import Any

import numpy as np
from numba import njit

from fastood.kernels.vectors import ACROSS, DOWN, WEIGHT_BITS, exact, filter_across, filter_down, helper

OVERRUN = DOWN  # Bytes that may be written past the result.

inlined = njit(inline="always")


@inlined
def _weight(distance: float, bicubic: bool) -> float:
    """A triangle, or Keys's cubic with a = -0.5."""
    x = abs(distance)
    if not bicubic:
        return max(0.0, 1.0 - x)
    if x < 1.0:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2.0 else 0.0


@exact
def _filter(old: int, new: int, first: int, count: int, bicubic: bool) -> tuple[np.ndarray, np.ndarray]:
    """For `count` pixels from `first` of a line resized from `old` to `new`: first taps, and weights."""
    scale = old / new
    reach = max(scale, 1.0) * (2 if bicubic else 1)
    inverse, spans, taps = 1.0 / max(scale, 1.0), np.empty((count, 2), np.int64), 1
    for at in range(count):
        centre = (first + at + 0.5) * scale
        spans[at, 0], spans[at, 1] = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), old)
        taps = max(taps, spans[at, 1] - spans[at, 0])
    starts, weights = np.empty(count, np.int64), np.zeros((count, taps), np.int64)
    for at in range(count):
        centre, total = (first + at + 0.5) * scale, 0.0
        starts[at] = min(spans[at, 0], old - taps)  # So that the taps of no weight are in the line too.
        for x in range(spans[at, 0], spans[at, 1]):
            total += _weight((x - centre + 0.5) * inverse, bicubic)
        for x in range(spans[at, 0], spans[at, 1]):
            weight = _weight((x - centre + 0.5) * inverse, bicubic) / total
            weights[at, x - starts[at]] = int((0.5 if weight >= 0 else -0.5) + weight * (1 << WEIGHT_BITS))
    return starts, weights


@helper
def _in_groups(starts: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `filter_across` takes them."""
    groups, taps = -(-len(starts) // ACROSS), weights.shape[1]
    offsets, spread = np.zeros(groups * ACROSS, np.int64), np.zeros((groups, taps, ACROSS, 4), np.int32)
    for at in range(len(starts)):
        offsets[at] = 3 * starts[at]
        for tap in range(taps):
            for lane in range(4):
                spread[at // ACROSS, tap, at % ACROSS, lane] = weights[at, tap]
    return offsets, spread


@inlined
def _across(line: int, offsets: int, weights: int, groups: int, taps: int, out: int) -> None:
    for group in range(groups):
        at = ACROSS * group
        filter_across(line, offsets + 8 * at, weights + 16 * taps * at, taps, out + 3 * at)


@inlined
def _down(lines: int, weights: int, span: Any, taps: int, out: int) -> None:
    for at in range(span[0], span[1], DOWN):
        filter_down(lines, weights, taps, at, out)


@helper
def _line_across(line: int, offsets: int, weights: int, groups: int, taps: int, out: int) -> None:
    """With a constant count the taps are unrolled. Enlarging has two, or four if bicubic."""
    if taps == 2:
        _across(line, offsets, weights, groups, 2, out)
    elif taps == 3:
        _across(line, offsets, weights, groups, 3, out)
    elif taps == 4:
        _across(line, offsets, weights, groups, 4, out)
    else:
        _across(line, offsets, weights, groups, taps, out)


@helper
def _line_down(lines: int, weights: int, span: Any, taps: int, out: int) -> None:
    if taps == 2:
        _down(lines, weights, span, 2, out)
    elif taps == 3:
        _down(lines, weights, span, 3, out)
    elif taps == 4:
        _down(lines, weights, span, 4, out)
    else:
        _down(lines, weights, span, taps, out)


@helper
def resample(
    window: int, pitch: int, old: Any, new: Any, corner: Any, shape: Any, bicubic: bool, out: int
) -> None:
    """Write the part `shape` at `corner` of a window resized from `old` to `new`; all are (rows, columns).

    `window` and `out` are addresses, and `pitch` is the bytes from one stored line to the next.
    """
    first_lines, weights_down = _filter(old[0], new[0], corner[0], shape[0], bicubic)
    starts, weights_across = _filter(old[1], new[1], corner[1], shape[1], bicubic)
    offsets, spread = _in_groups(starts, weights_across)
    taps, size, lines = weights_down.shape[1], 3 * shape[1], np.empty(weights_down.shape[1], np.int64)
    # Pillow 13's choice of the cheaper order. Earlier ones always go across first, and may differ by a level.
    down_first = old[0] - new[0] > max(0, 2 * (old[1] - new[1]))
    # Only the lines that one new line needs are kept, so they stay in the first-level cache.
    kept = np.empty((1, DOWN + 3 * old[1]) if down_first else (taps, size + OVERRUN), np.uint8)
    done = 0
    for y in range(shape[0]):
        across = _address(offsets), _address(spread), len(spread), spread.shape[1]
        down = _address(lines), _address(weights_down) + 8 * taps * y
        if down_first:
            for tap in range(taps):
                lines[tap] = window + (first_lines[y] + tap) * pitch
            # Whole vectors that end with the line. What they read before it is still in the pack.
            _line_down(*down, (-(-3 * old[1] % DOWN), 3 * old[1]), taps, _address(kept) + DOWN)
            _line_across(_address(kept) + DOWN, *across, out + y * size)
        else:
            for tap in range(taps):
                line = first_lines[y] + tap
                lines[tap] = _address(kept) + line % taps * kept.shape[1]
                if line >= done:
                    _line_across(window + line * pitch, *across, lines[tap])
                    done = line + 1
            _line_down(*down, (np.int64(0), size), taps, out + y * size)


@inlined
def _address(array: np.ndarray) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]
