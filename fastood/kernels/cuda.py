"""The mixing kernel in Triton: one launch makes the images and targets of all the views of a step."""

import triton
import triton.language as tl

from fastood.kernels import rows

BLOCK = 1024  # Output values for each program.

# A kernel can read only those globals that are marked constant.
ROW, PARTNER = tl.constexpr(rows.ROW), tl.constexpr(rows.PARTNER)
SOURCE, INDEX, LABEL = tl.constexpr(rows.SOURCE), tl.constexpr(rows.INDEX), tl.constexpr(rows.LABEL)
TOP, LEFT, FLIP = tl.constexpr(rows.TOP), tl.constexpr(rows.LEFT), tl.constexpr(rows.FLIP)
BRIGHTNESS, SATURATION = tl.constexpr(rows.BRIGHTNESS), tl.constexpr(rows.SATURATION)
SATURATION_FIRST = tl.constexpr(rows.SATURATION_FIRST)
WINDOW_CORNER, WINDOW, PAIR = (
    tl.constexpr(rows.WINDOW_CORNER),
    tl.constexpr(rows.WINDOW),
    tl.constexpr(rows.PAIR),
)
RESIZED_HEIGHT, RESIZED_WIDTH = tl.constexpr(rows.RESIZED_HEIGHT), tl.constexpr(rows.RESIZED_WIDTH)
MIRRORED, UPSIDE_DOWN = tl.constexpr(rows.MIRRORED), tl.constexpr(rows.UPSIDE_DOWN)
TRANSPOSED, REFLECTED = tl.constexpr(rows.TRANSPOSED), tl.constexpr(rows.REFLECTED)
BLEND, LAMBDA = tl.constexpr(rows.BLEND), tl.constexpr(rows.LAMBDA)
BOX_TOP, BOX_BOTTOM = tl.constexpr(rows.BOX_TOP), tl.constexpr(rows.BOX_BOTTOM)
BOX_LEFT, BOX_RIGHT = tl.constexpr(rows.BOX_LEFT), tl.constexpr(rows.BOX_RIGHT)
KNOWN, UNIFORM = tl.constexpr(rows.KNOWN), tl.constexpr(rows.UNIFORM)
RED, GREEN, BLUE = (tl.constexpr(weight) for weight in rows.GREY)


@triton.jit
def _load_float(cell: tl.tensor) -> tl.tensor:
    return tl.load(cell).to(tl.float32, bitcast=True)


@triton.jit
def _by_channel(channel: tl.tensor, red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tensor:
    return tl.where(channel == 0, red, tl.where(channel == 1, green, blue))


@triton.jit
def _taps(at: tl.tensor, old: tl.tensor, new: tl.tensor, REACH: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Pillow's filter for the pixels `at` of a resized line: first tap, its distance, stretch, most taps."""
    scale = old.to(tl.float32) / new.to(tl.float32)
    stretch = tl.maximum(scale, 1.0)
    reach = REACH * stretch
    centre = (at.to(tl.float32) + 0.5) * scale
    first = tl.maximum((centre - reach + 0.5).to(tl.int32), 0)
    return first, first.to(tl.float32) + 0.5 - centre, stretch, tl.ceil(2 * reach).to(tl.int32)


@triton.jit
def _weight(distance: tl.tensor, REACH: tl.constexpr) -> tl.tensor:
    x = tl.abs(distance)
    if REACH == 1:
        weight = tl.maximum(1 - x, 0.0)
    else:
        far = tl.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0.0)
        weight = tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
    return weight


@triton.jit
def _rounded(total: tl.tensor, weights: tl.tensor, REACH: tl.constexpr) -> tl.tensor:
    level = tl.floor(total / tl.maximum(weights, 1e-9) + 0.5)
    if REACH > 1:  # Negative weights overshoot.
        level = tl.minimum(tl.maximum(level, 0.0), 255.0)
    return level


@triton.jit
def _filtered(
    values: tl.tensor,
    inside: tl.tensor,
    inner_at: tl.tensor,
    inner_old: tl.tensor,
    inner_new: tl.tensor,
    inner_step: tl.tensor,
    outer_at: tl.tensor,
    outer_old: tl.tensor,
    outer_new: tl.tensor,
    outer_step: tl.tensor,
    REACH: tl.constexpr,
) -> tl.tensor:
    """The inner direction is filtered first. Each has positions, old and new lengths, and a step in bytes."""
    inner_first, inner_distance, inner_stretch, inner_taps = _taps(inner_at, inner_old, inner_new, REACH)
    outer_first, outer_distance, outer_stretch, outer_taps = _taps(outer_at, outer_old, outer_new, REACH)
    values += inner_first * inner_step + outer_first * outer_step
    total, shares = tl.zeros(inside.shape, tl.float32), tl.zeros(inside.shape, tl.float32)
    outer = 0
    while outer < outer_taps:
        in_line = inside & (outer_first + outer < outer_old)
        line, weights = tl.zeros(inside.shape, tl.float32), tl.zeros(inside.shape, tl.float32)
        inner = 0
        while inner < inner_taps:
            there = in_line & (inner_first + inner < inner_old)
            weight = tl.where(there, _weight((inner_distance + inner) / inner_stretch, REACH), 0.0)
            value = tl.load(values + outer * outer_step + inner * inner_step, mask=there, other=0)
            line += weight * value.to(tl.float32)
            weights += weight
            inner += 1
        share = tl.where(in_line, _weight((outer_distance + outer) / outer_stretch, REACH), 0.0)
        total += share * _rounded(line, weights, REACH)
        shares += share
        outer += 1
    return _rounded(total, shares, REACH)


@triton.jit
def _reflected(draw: tl.tensor, at: tl.tensor, length: tl.tensor) -> tl.tensor:
    within = tl.where(at < 0, -at, tl.minimum(at, 2 * (length - 1) - at))
    return tl.where(tl.load(draw + FLIP) & REFLECTED != 0, within, at)


@triton.jit
def _resampled(
    draw: tl.tensor,
    values: tl.tensor,
    pitch: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    wanted: tl.tensor,
    REACH: tl.constexpr,
) -> tl.tensor:
    """As Pillow: one direction, rounded, then the other. In float32, so a level may round the other way."""
    corner, window = tl.load(draw + WINDOW_CORNER), tl.load(draw + WINDOW)
    new_height, new_width = tl.load(draw + RESIZED_HEIGHT), tl.load(draw + RESIZED_WIDTH)
    height, width = window // PAIR, window % PAIR
    y, x = _reflected(draw, y, new_height), _reflected(draw, x, new_width)
    inside = wanted & (y >= 0) & (y < new_height) & (x >= 0) & (x < new_width)
    values += corner // PAIR * pitch + corner % PAIR * 3
    if height - new_height > tl.maximum(0, 2 * (width - new_width)):
        level = _filtered(values, inside, y, height, new_height, pitch, x, width, new_width, 3, REACH)
    else:
        level = _filtered(values, inside, x, width, new_width, 3, y, height, new_height, pitch, REACH)
    return level


@triton.jit
def _levels(
    draw: tl.tensor,
    pack: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    channel: tl.tensor,
    wanted: tl.tensor,
    REACH: tl.constexpr,
) -> tl.tensor:
    """One draw's values at these places of its resized window."""
    # In 64 bits, since a resident set can pass 2 GiB.
    entry = pack.to(tl.pointer_type(tl.int64)) + 4 * tl.load(draw + INDEX).to(tl.int64)
    values = pack + tl.load(entry) + channel
    height, width = tl.load(entry + 1).to(tl.int32), tl.load(entry + 2).to(tl.int32)
    line, column = _reflected(draw, y, height), _reflected(draw, x, width)
    inside = wanted & (line >= 0) & (line < height) & (column >= 0) & (column < width)
    if REACH > 0:
        inside = inside & (tl.load(draw + WINDOW) == 0)
    level = tl.load(values + (line * width + column) * 3, mask=inside, other=0).to(tl.float32)
    if REACH > 0:  # noqa: SIM102 (one is decided as it compiles, the other as it runs)
        if tl.load(draw + WINDOW) != 0:
            level = _resampled(draw, values, 3 * width, y, x, wanted, REACH)
    return level


@triton.jit
def _augmented(
    draw: tl.tensor,
    known: tl.tensor,
    outliers: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    channel: tl.tensor,
    wanted: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    JITTER: tl.constexpr,
    REACH: tl.constexpr,
) -> tl.tensor:
    """One draw's values, from 0 to 255, at the output positions that are `wanted`."""
    if tl.load(draw + SOURCE) == KNOWN:  # noqa: SIM108 (Triton has no conditional expression for pointers)
        pack = known
    else:
        pack = outliers
    flips = tl.load(draw + FLIP)
    line = tl.where(flips & UPSIDE_DOWN != 0, HEIGHT - 1 - y, y)
    column = tl.where(flips & MIRRORED != 0, WIDTH - 1 - x, x)
    y = tl.where(flips & TRANSPOSED != 0, column, line) + tl.load(draw + TOP)
    x = tl.where(flips & TRANSPOSED != 0, line, column) + tl.load(draw + LEFT)
    if JITTER:
        brightness, saturation = _load_float(draw + BRIGHTNESS), _load_float(draw + SATURATION)
        saturation_first = tl.load(draw + SATURATION_FIRST) != 0
        before, after = (
            tl.where(saturation_first, 1.0, brightness),
            tl.where(saturation_first, brightness, 1.0),
        )
        red = tl.minimum(_levels(draw, pack, y, x, 0, wanted, REACH) * before, 255.0)
        green = tl.minimum(_levels(draw, pack, y, x, 1, wanted, REACH) * before, 255.0)
        blue = tl.minimum(_levels(draw, pack, y, x, 2, wanted, REACH) * before, 255.0)
        grey = (1.0 - saturation) * (RED * red + GREEN * green + BLUE * blue)
        value = saturation * _by_channel(channel, red, green, blue) + grey
        value = tl.minimum(tl.minimum(tl.maximum(value, 0.0), 255.0) * after, 255.0)
    else:
        value = _levels(draw, pack, y, x, channel, wanted, REACH)
    return value


@triton.jit
def _one_hot(label: tl.tensor, column: tl.tensor, CLASSES: tl.constexpr) -> tl.tensor:
    return tl.where(label == UNIFORM, 1.0 / CLASSES, (column == label).to(tl.float32))


@triton.jit
def mix_rows(
    plan: tl.tensor,  # int32 [R, ROW]
    known: tl.tensor,  # uint8: a pack.
    outliers: tl.tensor,  # The same.
    affine: tl.tensor,  # float32 [2, 3]: each channel's scale, then its shift.
    images: tl.tensor,  # float32 [R, HEIGHT, WIDTH, 3]
    targets: tl.tensor,  # float32 [R, CLASSES]
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CLASSES: tl.constexpr,
    JITTER: tl.constexpr,
    REACH: tl.constexpr,  # Of the filter: 1 is bilinear, 2 is bicubic, and with 0 no row may be resized.
    BLOCK: tl.constexpr,
) -> None:
    """The grid is (rows, blocks of an image). A program writes consecutive values, so stores coalesce."""
    number = tl.program_id(0).to(tl.int64)
    row = plan + number * ROW
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    valid = at < HEIGHT * WIDTH * 3
    y, x, channel = at // (WIDTH * 3), at // 3 % WIDTH, at % 3

    boxed = (y >= tl.load(row + BOX_TOP)) & (y < tl.load(row + BOX_BOTTOM))
    boxed = boxed & (x >= tl.load(row + BOX_LEFT)) & (x < tl.load(row + BOX_RIGHT))
    blend = _load_float(row + BLEND)
    weight = tl.where(boxed, 0.0, blend)
    value = _augmented(
        row, known, outliers, y, x, channel, valid & (weight > 0), HEIGHT, WIDTH, JITTER, REACH
    )
    if (blend < 1) | (tl.load(row + BOX_TOP) < tl.load(row + BOX_BOTTOM)):
        wanted = valid & (weight < 1)
        other = _augmented(
            row + PARTNER, known, outliers, y, x, channel, wanted, HEIGHT, WIDTH, JITTER, REACH
        )
        value = other + weight * (value - other)
    scale = _by_channel(channel, tl.load(affine), tl.load(affine + 1), tl.load(affine + 2))
    shift = _by_channel(channel, tl.load(affine + 3), tl.load(affine + 4), tl.load(affine + 5))
    tl.store(images + number * (HEIGHT * WIDTH * 3) + at, value * scale + shift, mask=valid)

    if tl.program_id(1) == 0:
        for start in range(0, CLASSES, BLOCK):
            column = start + tl.arange(0, BLOCK)
            ours = _one_hot(tl.load(row + LABEL), column, CLASSES)
            theirs = _one_hot(tl.load(row + PARTNER + LABEL), column, CLASSES)
            target = theirs + _load_float(row + LAMBDA) * (ours - theirs)
            tl.store(targets + number * CLASSES + column, target, mask=column < CLASSES)
