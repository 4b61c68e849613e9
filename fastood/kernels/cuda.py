"""The mixing kernel in Triton: one launch makes the images and targets of all the views of a step.

Instructions limit it, and not memory. So a program makes a tile of an image, and works out addresses, bounds
and filter weights once for each of its lines and columns. A pixel's three channels share that work too.
"""

import triton
import triton.language as tl

from fastood.kernels import rows

LINES, COLUMNS = 4, 64  # Of a tile, in pixels.
WARPS = 1  # Each warp of a program would work out its lines again.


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
TARGET_BLOCK = tl.constexpr(128)
RED, GREEN, BLUE = (tl.constexpr(weight) for weight in rows.GREY)


@triton.jit
def _load_float(cell: tl.tensor) -> tl.tensor:
    return tl.load(cell).to(tl.float32, bitcast=True)


@triton.jit
def _as_float(byte: tl.tensor) -> tl.tensor:
    """A byte in the lowest bits of 2**23 adds to it. A GPU converts at an eighth of the rate that it adds."""
    return (byte.to(tl.int32) | 0x4B000000).to(tl.float32, bitcast=True) - 8388608.0


@triton.jit
def _by_axis(flips: tl.tensor, vertical: tl.tensor, horizontal: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Of two facts of the source's axes, the one that the output's lines follow, and that of its columns."""
    transposed = flips & TRANSPOSED != 0
    return tl.where(transposed, horizontal, vertical), tl.where(transposed, vertical, horizontal)


@triton.jit
def _placed(flips: tl.tensor, at: tl.tensor, length: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Places on an axis, reflected at its ends if the draw asks for that, and whether they lie on it."""
    reflected = tl.minimum(tl.abs(at), 2 * (length - 1) - at)
    at = tl.where(flips & REFLECTED != 0, tl.where(at < 0, -at, reflected), at)
    return at, (at >= 0) & (at < length)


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
def _taps(at: tl.tensor, old: tl.tensor, new: tl.tensor, REACH: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Pillow's filter for the places `at` of a resized axis: first tap, its distance, pace, most taps."""
    scale = old.to(tl.float32) / new.to(tl.float32)
    stretch = tl.maximum(scale, 1.0)
    centre = (tl.minimum(tl.maximum(at, 0), new - 1).to(tl.float32) + 0.5) * scale
    first = tl.maximum((centre - REACH * stretch + 0.5).to(tl.int32), 0)
    distance = (first.to(tl.float32) + 0.5 - centre) / stretch
    return first, distance, 1 / stretch, tl.ceil(2 * REACH * stretch).to(tl.int32)


@triton.jit
def _rounded(total: tl.tensor, weights: tl.tensor, REACH: tl.constexpr) -> tl.tensor:
    # A float32 of 1.5 * 2**23 has no room for a fraction, so the sum rounds, and sooner than `floor`.
    # The factor is a little over 1 so that a half goes up, as in Pillow.
    level = (total * (1.000001 / weights) + 12582912.0) - 12582912.0
    if REACH > 1:  # Negative weights overshoot.
        level = tl.minimum(tl.maximum(level, 0.0), 255.0)
    return level


@triton.jit
def _filtered(
    values: tl.tensor,
    inner_at: tl.tensor,
    inner_old: tl.tensor,
    inner_new: tl.tensor,
    inner_step: tl.tensor,
    outer_at: tl.tensor,
    outer_old: tl.tensor,
    outer_new: tl.tensor,
    outer_step: tl.tensor,
    REACH: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The inner axis is filtered first. Each has places, old and new lengths, and a step in bytes.

    A tap beyond the window reads its last pixel and weighs nothing, so no load needs a mask.
    """
    inner_first, inner_distance, inner_pace, inner_taps = _taps(inner_at, inner_old, inner_new, REACH)
    outer_first, outer_distance, outer_pace, outer_taps = _taps(outer_at, outer_old, outer_new, REACH)
    zeros = tl.zeros((inner_at + outer_at).shape, tl.float32)
    red, green, blue, shares = zeros, zeros, zeros, tl.zeros(outer_at.shape, tl.float32)
    outer = 0
    while outer < outer_taps:
        starts = values + tl.minimum(outer_first + outer, outer_old - 1) * outer_step
        reds, greens, blues, weights = zeros, zeros, zeros, tl.zeros(inner_at.shape, tl.float32)
        inner = 0
        while inner < inner_taps:
            weight = _weight(inner_distance + inner * inner_pace, REACH)
            weight = tl.where(inner_first + inner < inner_old, weight, 0.0)
            pixels = starts + tl.minimum(inner_first + inner, inner_old - 1) * inner_step
            reds += weight * _as_float(tl.load(pixels))
            greens += weight * _as_float(tl.load(pixels + 1))
            blues += weight * _as_float(tl.load(pixels + 2))
            weights += weight
            inner += 1
        share = _weight(outer_distance + outer * outer_pace, REACH)
        share = tl.where(outer_first + outer < outer_old, share, 0.0)
        red += share * _rounded(reds, weights, REACH)
        green += share * _rounded(greens, weights, REACH)
        blue += share * _rounded(blues, weights, REACH)
        shares += share
        outer += 1
    return _rounded(red, shares, REACH), _rounded(green, shares, REACH), _rounded(blue, shares, REACH)


@triton.jit
def _resampled(
    draw: tl.tensor, values: tl.tensor, pitch: tl.tensor, y: tl.tensor, x: tl.tensor, REACH: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """As Pillow: one direction, rounded, then the other. In float32, so a level may round the other way."""
    flips, corner, window = tl.load(draw + FLIP), tl.load(draw + WINDOW_CORNER), tl.load(draw + WINDOW)
    new_height, new_width = tl.load(draw + RESIZED_HEIGHT), tl.load(draw + RESIZED_WIDTH)
    height, width = window // PAIR, window % PAIR
    y_old, x_old = _by_axis(flips, height, width)
    y_new, x_new = _by_axis(flips, new_height, new_width)
    y_step, x_step = _by_axis(flips, pitch, 3)
    y, y_inside = _placed(flips, y, y_new)
    x, x_inside = _placed(flips, x, x_new)
    values += corner // PAIR * pitch + corner % PAIR * 3
    down_first = height - new_height > tl.maximum(0, 2 * (width - new_width))
    if down_first != (flips & TRANSPOSED != 0):
        red, green, blue = _filtered(values, y, y_old, y_new, y_step, x, x_old, x_new, x_step, REACH)
    else:
        red, green, blue = _filtered(values, x, x_old, x_new, x_step, y, y_old, y_new, y_step, REACH)
    inside = y_inside.to(tl.float32) * x_inside.to(tl.float32)
    return inside * red, inside * green, inside * blue


@triton.jit
def _cropped(
    flips: tl.tensor, values: tl.tensor, height: tl.tensor, width: tl.tensor, y: tl.tensor, x: tl.tensor
) -> tuple[tl.tensor, ...]:
    y_length, x_length = _by_axis(flips, height, width)
    y_step, x_step = _by_axis(flips, 3 * width, 3)
    y, y_inside = _placed(flips, y, y_length)
    x, x_inside = _placed(flips, x, x_length)
    pixels, inside = values + y * y_step + x * x_step, y_inside & x_inside
    red = _as_float(tl.load(pixels, inside, other=0))
    green = _as_float(tl.load(pixels + 1, inside, other=0))
    blue = _as_float(tl.load(pixels + 2, inside, other=0))
    return red, green, blue


@triton.jit
def _jittered(draw: tl.tensor, red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tuple[tl.tensor, ...]:
    brightness, saturation = _load_float(draw + BRIGHTNESS), _load_float(draw + SATURATION)
    saturation_first = tl.load(draw + SATURATION_FIRST) != 0
    before = tl.where(saturation_first, 1.0, brightness)
    red = tl.minimum(red * before, 255.0)
    green = tl.minimum(green * before, 255.0)
    blue = tl.minimum(blue * before, 255.0)
    # A brightness that comes second goes into the factors, and lowers the level at which they clip.
    after = tl.where(saturation_first, brightness, 1.0)
    kept, lost, white = after * saturation, after * (1.0 - saturation), 255.0 * tl.minimum(after, 1.0)
    grey = lost * RED * red + lost * GREEN * green + lost * BLUE * blue
    red = tl.clamp(kept * red + grey, 0.0, white)
    green = tl.clamp(kept * green + grey, 0.0, white)
    blue = tl.clamp(kept * blue + grey, 0.0, white)
    return red, green, blue


@triton.jit
def _augmented(
    draw: tl.tensor,
    known: tl.tensor,
    outliers: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    JITTER: tl.constexpr,
    REACH: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """One draw's values, from 0 to 255, at these lines and columns of the output."""
    if tl.load(draw + SOURCE) == KNOWN:  # noqa: SIM108 (Triton has no conditional expression for pointers)
        pack = known
    else:
        pack = outliers
    # In 64 bits, since a resident set can pass 2 GiB.
    entry = pack.to(tl.pointer_type(tl.int64)) + 4 * tl.load(draw + INDEX).to(tl.int64)
    values = pack + tl.load(entry)
    height, width = tl.load(entry + 1).to(tl.int32), tl.load(entry + 2).to(tl.int32)
    flips = tl.load(draw + FLIP)
    y_start, x_start = _by_axis(flips, tl.load(draw + TOP), tl.load(draw + LEFT))
    y = y_start + tl.where(flips & UPSIDE_DOWN != 0, HEIGHT - 1 - y, y)
    x = x_start + tl.where(flips & MIRRORED != 0, WIDTH - 1 - x, x)
    if REACH == 0 or tl.load(draw + WINDOW) == 0:
        red, green, blue = _cropped(flips, values, height, width, y, x)
    else:
        red, green, blue = _resampled(draw, values, 3 * width, y, x, REACH)
    if JITTER:
        red, green, blue = _jittered(draw, red, green, blue)
    return red, green, blue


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
    LINES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Launch it on a `grid`."""
    number = tl.program_id(0).to(tl.int64)
    row = plan + number * ROW
    top, left = tl.program_id(1) * LINES, tl.program_id(2) * COLUMNS
    bottom, right = top + LINES, left + COLUMNS
    y, x = top + tl.arange(0, LINES)[:, None], left + tl.arange(0, COLUMNS)[None, :]

    box_top, box_bottom = tl.load(row + BOX_TOP), tl.load(row + BOX_BOTTOM)
    box_left, box_right = tl.load(row + BOX_LEFT), tl.load(row + BOX_RIGHT)
    touches_box = (top < box_bottom) & (bottom > box_top) & (left < box_right) & (right > box_left)
    within_box = (top >= box_top) & (bottom <= box_bottom) & (left >= box_left) & (right <= box_right)
    # A tile within the box is the partner's alone.
    first = row + tl.where(within_box, PARTNER, 0)
    red, green, blue = _augmented(first, known, outliers, y, x, HEIGHT, WIDTH, JITTER, REACH)
    blend = _load_float(row + BLEND)
    if ((blend < 1) | touches_box) & ~within_box:
        other = _augmented(row + PARTNER, known, outliers, y, x, HEIGHT, WIDTH, JITTER, REACH)
        of_lines = tl.where((y >= box_top) & (y < box_bottom), 0.0, blend)
        of_columns = tl.where((x >= box_left) & (x < box_right), 0.0, blend)
        weight = tl.maximum(of_lines, of_columns)
        red = other[0] + weight * (red - other[0])
        green = other[1] + weight * (green - other[1])
        blue = other[2] + weight * (blue - other[2])
    red = red * tl.load(affine) + tl.load(affine + 3)
    green = green * tl.load(affine + 1) + tl.load(affine + 4)
    blue = blue * tl.load(affine + 2) + tl.load(affine + 5)

    # Side by side, so that stores coalesce. Triton's lengths are powers of two, so a fourth channel idles.
    pixels = tl.join(tl.join(red, blue), tl.join(green, blue)).reshape(LINES, COLUMNS, 4)
    y, x, channel = y[:, :, None], x[:, :, None], tl.arange(0, 4)[None, None, :]
    places = images + number * (HEIGHT * WIDTH * 3) + y * (WIDTH * 3) + (3 * x + channel)
    tl.store(places, pixels, mask=(y < HEIGHT) & ((x < WIDTH) & (channel < 3)))

    if tl.program_id(1) + tl.program_id(2) == 0:
        for start in range(0, CLASSES, TARGET_BLOCK):
            column = start + tl.arange(0, TARGET_BLOCK)
            ours = _one_hot(tl.load(row + LABEL), column, CLASSES)
            theirs = _one_hot(tl.load(row + PARTNER + LABEL), column, CLASSES)
            target = theirs + _load_float(row + LAMBDA) * (ours - theirs)
            tl.store(targets + number * CLASSES + column, target, mask=column < CLASSES)


def grid(count: int, shape: tuple[int, int]) -> tuple[int, int, int]:
    """Rows of the plan, and an image's tiles down and across."""
    return count, triton.cdiv(shape[0], LINES), triton.cdiv(shape[1], COLUMNS)
