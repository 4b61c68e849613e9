"""The mixing kernel in numba.

Each row is made in bands that fit the first-level cache: crop and flip as bytes, then one vectorised
loop that mixes and normalises. An image that is resized, reflected or turned is first made whole, as bytes.
The helpers take addresses, since passing arrays between numba functions costs atomic reference counts that
the threads would fight over.

numba's disk cache watches this file alone. After changing one that it imports, clear `__pycache__`.
"""

from typing import Any

import numpy as np
from numba import carray, njit, prange

from fastood.kernels import rows as col
from fastood.kernels.pack import ENTRY_BYTES
from fastood.kernels.resampling import OVERRUN, resample
from fastood.kernels.vectors import RUN, helper, move_run, normalise_run, pointer, prefetch, threaded

BAND_BYTES = 3072
CACHE_LINE = 64
RED, GREEN, BLUE = (np.float32(weight) for weight in col.GREY)
ZERO, ONE, WHITE = np.float32(0), np.float32(1), np.float32(255)
wide: Any = np.int64  # numba needs one type for all the members of a tuple that it indexes.


@njit(inline="always")
def _move_line(source: int, destination: int, count: int, mirrored: bool) -> None:
    if count < RUN:
        old, new = (
            carray(pointer(source), (count, 3), np.uint8),
            carray(pointer(destination), (count, 3), np.uint8),
        )
        for x in range(count):
            for channel in range(3):
                new[x, channel] = old[count - 1 - x if mirrored else x, channel]
    elif mirrored:
        for start in range(0, count, RUN):
            x = min(start, count - RUN)  # The last run overlaps the one before.
            move_run(source + 3 * (count - RUN - x), destination + 3 * x, True)
    else:
        for start in range(0, count, RUN):
            x = min(start, count - RUN)
            move_run(source + 3 * x, destination + 3 * x, False)


@helper
def _crop(place: Any, mirrored: bool, first_line: int, lines: int, width: int, band: int) -> None:
    """`place` is an image's address, height and width, and the crop's top and left in it."""
    image, stored_height, stored_width, top, left = place
    top += first_line
    start, stop = max(left, 0), min(left + width, stored_width)
    if stop - start < width or top < 0 or top + lines > stored_height:
        carray(pointer(band), lines * width * 3, np.uint8)[:] = 0
    if stop > start:
        margin = left + width - stop if mirrored else start - left
        for y in range(max(-top, 0), min(lines, stored_height - top)):
            source = image + 3 * ((top + y) * stored_width + start)
            _move_line(source, band + 3 * (y * width + margin), stop - start, mirrored)


@helper
def _reflect(place: Any, height: int, width: int, frame: int) -> None:
    """Fill what `_crop` has left black in `frame`."""
    _, stored_height, stored_width, top, left = place
    pixels = carray(pointer(frame), (height, width, 3), np.uint8)
    bottom, right = min(stored_height - top, height), min(stored_width - left, width)
    for y in range(height):
        line = _reflection(top + y, stored_height) - top
        for x in range(width):
            column = _reflection(left + x, stored_width) - left
            shown = max(-top, 0) <= line < bottom and max(-left, 0) <= column < right
            if shown and (line != y or column != x):
                for channel in range(3):
                    pixels[y, x, channel] = pixels[line, column, channel]


@njit(inline="always")
def _reflection(at: int, length: int) -> int:
    return -at if at < 0 else min(at, 2 * (length - 1) - at)


@helper
def _turn(source: int, flips: int, height: int, width: int, destination: int) -> None:
    old = carray(pointer(source), (height, width, 3), np.uint8)
    new = carray(pointer(destination), (height, width, 3), np.uint8)
    for y in range(height):
        line = height - 1 - y if flips & col.UPSIDE_DOWN else y
        if flips & col.TRANSPOSED:
            for x in range(width):
                for channel in range(3):
                    new[y, x, channel] = old[x, line, channel]
        else:
            _move_line(source + 3 * line * width, destination + 3 * y * width, width, False)


@njit(inline="always")
def _place(draw: Any, packs: Any, height: int, width: int, bicubic: bool, frames: int) -> Any:
    """Where `_crop` finds a draw's pixels: in its pack, or resized and turned in one of the two `frames`."""
    pack = packs[draw[col.SOURCE]]
    entry = carray(pointer(pack + ENTRY_BYTES * draw[col.INDEX]), 3, np.int64)
    place = pack + entry[0], entry[1], entry[2], wide(draw[col.TOP]), wide(draw[col.LEFT])
    if draw[col.WINDOW] or draw[col.FLIP] > col.MIRRORED:
        place = _redrawn(draw, place, height, width, bicubic, frames)
    return place


@helper
def _redrawn(draw: Any, place: Any, height: int, width: int, bicubic: bool, frames: int) -> Any:
    image, _, stored_width, top, left = place
    if draw[col.WINDOW]:
        y, x = divmod(draw[col.WINDOW_CORNER], col.PAIR)
        resized = wide(draw[col.RESIZED_HEIGHT]), wide(draw[col.RESIZED_WIDTH])
        corner = max(top, 0), max(left, 0)
        seen = (
            max(min(top + height, resized[0]) - corner[0], 0),
            max(min(left + width, resized[1]) - corner[1], 0),
        )
        window = image + 3 * (y * stored_width + x)
        old = divmod(draw[col.WINDOW], col.PAIR)
        resample(window, 3 * stored_width, old, resized, corner, seen, bicubic, frames)
        place = frames, seen[0], seen[1], top - corner[0], left - corner[1]
    if draw[col.FLIP] > col.MIRRORED:
        upright = frames + _frame_bytes(height, width)
        _crop(place, False, 0, height, width, upright)
        if draw[col.FLIP] & col.REFLECTED:
            _reflect(place, height, width, upright)
        _turn(upright, draw[col.FLIP], height, width, frames)
        place = frames, height, width, wide(0), wide(0)
    return place


@helper
def _frame_bytes(height: int, width: int) -> int:
    return 3 * height * width + OVERRUN


@helper
def cropping_bytes(height: int, width: int) -> int:
    return 2 * _frame_bytes(height, width)


@helper
def write_crop(draw: Any, pack: int, height: int, width: int, bicubic: bool, scratch: int, out: int) -> None:
    """A draw's bytes, resized, cropped and turned. `scratch` has `cropping_bytes`."""
    place = _place(draw, (pack, pack), height, width, bicubic, scratch)
    _crop(place, draw[col.FLIP] & col.MIRRORED != 0, wide(0), height, width, out)


@helper
def _jitter(band: int, draw: Any, factors: Any, count: int, result: int) -> None:
    old, new = carray(pointer(band), 3 * count, np.uint8), carray(pointer(result), 3 * count, np.float32)
    before, after = factors[col.BRIGHTNESS], ONE
    if draw[col.SATURATION_FIRST]:
        before, after = after, before
    saturation = factors[col.SATURATION]
    for pixel in range(count):
        red = min(np.float32(old[3 * pixel]) * before, WHITE)
        green = min(np.float32(old[3 * pixel + 1]) * before, WHITE)
        blue = min(np.float32(old[3 * pixel + 2]) * before, WHITE)
        grey = (ONE - saturation) * (RED * red + GREEN * green + BLUE * blue)
        new[3 * pixel] = min(min(max(saturation * red + grey, ZERO), WHITE) * after, WHITE)
        new[3 * pixel + 1] = min(min(max(saturation * green + grey, ZERO), WHITE) * after, WHITE)
        new[3 * pixel + 2] = min(min(max(saturation * blue + grey, ZERO), WHITE) * after, WHITE)


@helper
def _normalise(values: Any, scale: Any, shift: Any, out: Any) -> None:
    for at in range(len(out)):
        out[at] = np.float32(values[at]) * scale[at] + shift[at]


@helper
def _blend(anchor: Any, partner: Any, weight: Any, scale: Any, shift: Any, out: Any) -> None:
    for at in range(len(out)):
        other = np.float32(partner[at])
        out[at] = (other + weight * (np.float32(anchor[at]) - other)) * scale[at] + shift[at]


@helper
def _finish_band(anchor: Any, partner: Any, weight: Any, box: Any, width: int, affine: Any, out: Any) -> None:
    scale, shift = affine[0], affine[1]
    if weight < ONE:
        _blend(anchor, partner, weight, scale, shift, out)
    else:
        _normalise(anchor, scale, shift, out)
    top, bottom, left, right = box
    for y in range(top, bottom):
        start, stop = 3 * (y * width + left), 3 * (y * width + right)
        _normalise(partner[start:stop], scale, shift, out[start:stop])


@helper
def _finish_runs(
    anchor: int, partner: int, weight: Any, size: int, affine: Any, out: int, ahead: Any
) -> None:
    """As `_finish_band`, for bytes without a box. It keeps the scales in registers, and reads `ahead`."""
    scale, shift = wide(affine[0].ctypes.data), wide(affine[1].ctypes.data)
    for start in range(0, size, 3 * RUN):
        at = min(start, size - 3 * RUN)  # The last run overlaps the one before.
        prefetch(ahead[0] + start)
        if weight < ONE:
            prefetch(ahead[1] + start)
            normalise_run(anchor + at, partner + at, weight, scale, shift, out + 4 * at)
        else:
            normalise_run(anchor + at, None, weight, scale, shift, out + 4 * at)


@helper
def _make_image(
    row: Any, factors: Any, packs: Any, affine: Any, bicubic: bool, scratch: Any, ahead: Any, out: Any
) -> None:
    """`ahead` has the addresses of the next row's two images, which are fetched meanwhile.

    Small images lie scattered, and each ends before the processor would have begun to read ahead.
    """
    height, width, _ = out.shape
    band_size = affine.shape[1]
    band_lines = band_size // (3 * width)
    anchor, partner = row[col.ANCHOR :], row[col.PARTNER :]
    anchor_floats, partner_floats = scratch, scratch + 4 * band_size
    anchor_bytes, partner_bytes = scratch + 8 * band_size, scratch + 9 * band_size
    jittered = False
    for draw in (col.ANCHOR, col.PARTNER):
        jittered |= factors[draw + col.BRIGHTNESS] != ONE or factors[draw + col.SATURATION] != ONE
    weight, frames = factors[col.BLEND], scratch + 12 * band_size
    anchor_place = partner_place = _place(anchor, packs, height, width, bicubic, frames)
    if weight < ONE or row[col.BOX_TOP] < row[col.BOX_BOTTOM]:
        partner_place = _place(partner, packs, height, width, bicubic, frames + cropping_bytes(height, width))

    in_runs = not jittered and row[col.BOX_TOP] >= row[col.BOX_BOTTOM]
    if not in_runs:
        for offset in range(0, min(3 * height * width, BAND_BYTES), CACHE_LINE):
            prefetch(ahead[0] + offset)
            prefetch(ahead[1] + offset)

    for first in range(0, height, band_lines):
        lines = min(band_lines, height - first)
        size = 3 * lines * width
        box_top, box_bottom = max(row[col.BOX_TOP] - first, 0), min(row[col.BOX_BOTTOM] - first, lines)
        box = box_top, box_bottom, row[col.BOX_LEFT], row[col.BOX_RIGHT]
        mixed = weight < ONE or box_top < box_bottom
        result = carray(pointer(np.int64(out.ctypes.data) + 12 * first * width), size, np.float32)
        _crop(anchor_place, anchor[col.FLIP] & col.MIRRORED != 0, first, lines, width, anchor_bytes)
        if mixed:
            _crop(partner_place, partner[col.FLIP] & col.MIRRORED != 0, first, lines, width, partner_bytes)
        if jittered:
            _jitter(anchor_bytes, anchor, factors[col.ANCHOR :], lines * width, anchor_floats)
            if mixed:
                _jitter(partner_bytes, partner, factors[col.PARTNER :], lines * width, partner_floats)
            ours = carray(pointer(anchor_floats), size, np.float32)
            theirs = carray(pointer(partner_floats), size, np.float32)
            _finish_band(ours, theirs, weight, box, width, affine, result)
        elif in_runs and size >= 3 * RUN:
            _finish_runs(anchor_bytes, partner_bytes, weight, size, affine, wide(result.ctypes.data), ahead)
        else:
            our_bytes = carray(pointer(anchor_bytes), size, np.uint8)
            their_bytes = carray(pointer(partner_bytes), size, np.uint8)
            _finish_band(our_bytes, their_bytes, weight, box, width, affine, result)


@njit(inline="always")
def _addresses(row: Any, packs: Any) -> Any:
    anchor, partner = packs[row[col.ANCHOR + col.SOURCE]], packs[row[col.PARTNER + col.SOURCE]]
    anchor += carray(pointer(anchor + ENTRY_BYTES * row[col.ANCHOR + col.INDEX]), 1, np.int64)[0]
    partner += carray(pointer(partner + ENTRY_BYTES * row[col.PARTNER + col.INDEX]), 1, np.int64)[0]
    return anchor, partner


@helper
def _make_target(row: Any, lam: Any, out: Any) -> None:
    anchor, partner = row[col.ANCHOR + col.LABEL], row[col.PARTNER + col.LABEL]
    if anchor == partner:
        lam = ONE  # So that a same-class target is exactly one-hot.
    uniform_share = lam * (anchor == col.UNIFORM) + (ONE - lam) * (partner == col.UNIFORM)
    out[:] = uniform_share / len(out)
    if anchor != col.UNIFORM:
        out[anchor] += lam
    if partner != col.UNIFORM:
        out[partner] += ONE - lam


@threaded
def mix_rows(
    rows: np.ndarray,
    known: int,
    outliers: int,
    affine: np.ndarray,
    bicubic: bool,
    images: np.ndarray,
    targets: np.ndarray,
    threads: int,
) -> None:
    """Fill `images` [R, H, W, 3] and `targets` [R, K] from `rows` [R, ROW].

    `known` and `outliers` are the addresses of packs. `affine` is what `band_affine` returns.
    """
    for thread in prange(threads):
        scratch = np.empty(
            12 * affine.shape[1] + 2 * cropping_bytes(images.shape[1], images.shape[2]), np.uint8
        )
        scale_and_shift = carray(pointer(affine.ctypes.data), affine.shape, np.float32)
        table = carray(pointer(rows.ctypes.data), rows.shape, np.int32)
        factors = carray(pointer(rows.ctypes.data), rows.shape, np.float32)
        out = carray(pointer(images.ctypes.data), images.shape, np.float32)
        soft = carray(pointer(targets.ctypes.data), targets.shape, np.float32)
        # Strided, so that each thread gets its share of the costlier, mixed views.
        for at in range(np.int64(thread), len(rows), threads):
            following = table[min(at + threads, len(rows) - 1)]
            _make_image(
                table[at],
                factors[at],
                (known, outliers),
                scale_and_shift,
                bicubic,
                np.int64(scratch.ctypes.data),
                _addresses(following, (known, outliers)),
                out[at],
            )
            _make_target(table[at], factors[at, col.LAMBDA], soft[at])


def band_affine(scale_and_shift: np.ndarray, width: int) -> np.ndarray:
    """Each channel's scale and shift [2, 3], repeated over a band, so that the inner loop needs no modulo."""
    return np.tile(scale_and_shift, width * max(1, BAND_BYTES // (3 * width)))
