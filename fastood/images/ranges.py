"""Choosing the values that become black and white, for images of over 8 bits a channel."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastood.system.errors import InputError
from fastood.system.preparation import WHOLE_DEPTH, Range, range_option

SAMPLED_PIXELS = 50_000  # Enough for a percentile.
# A range that is this many times narrower than another shows clearly more.
NARROWER = 4
# With fewer grey levels than the first, an image is flat. With fewer than the second, it is coarse.
FLAT_LEVELS = 4
COARSE_LEVELS = 16


class Span(NamedTuple):
    """The values of one channel of one image.

    Its lowest and highest value often mark dead pixels, saturated ones or missing data. So `inner` and `bulk`
    leave those out, and are None if nothing remains.
    """

    channel: int
    white: int | None  # By the depth that the file declares.
    is_integer: bool
    is_eight_bit: bool  # Whether scaling from that depth loses nothing.
    extremes: Range
    inner: Range | None
    bulk: Range | None  # From the 1st percentile to the 99th.


def spans_of(values: np.ndarray, white: int | None) -> list[Span]:
    """One for each channel of `values`, [H, W, channels]."""
    return [_span(values[..., channel], channel, white) for channel in range(values.shape[2])]


def extremes_of(spans: Iterable[Span]) -> Range:
    return _union(span.extremes for span in spans)


def needs_range(spans: Sequence[Span]) -> bool:
    """Whether one image's depth would hide its detail. One that declares under 16 bits is merely dark."""
    white = spans[0].white
    return white in (1, WHOLE_DEPTH[1]) and not _suits_depth(spans, white)


def enclosing_range(spans: Sequence[Span]) -> Range:
    """The declared depth if the images make fair use of it, or else a round range about their values."""
    by_white = defaultdict(list)
    for span in spans:
        by_white[span.white].append(span)
    if not all(_suits_depth(group, white) for white, group in by_white.items()):
        return _covering(spans)
    white = spans[0].white
    return (0, white) if white and len(by_white) == 1 else WHOLE_DEPTH


def chosen_range(spans: Sequence[Span], subject: object) -> Range:
    """One range for all the images of `subject`, since brightness may be what tells their classes apart."""
    chosen = enclosing_range(spans)
    alike = defaultdict(list)
    for span in spans:
        if span.bulk:
            alike[span.white, span.channel].append(span)
    for (white, _), group in alike.items():
        width = white if chosen == WHOLE_DEPTH and white else _width(chosen)
        bulks = np.array([span.bulk for span in group])
        levels = 1 + int(np.median(bulks[:, 1] - bulks[:, 0]) * 255 / width)
        low = np.quantile(bulks[:, 0], 0.1, method="higher")
        high = np.quantile(bulks[:, 1], 0.9, method="lower")
        usual = _rounded(low, high, group[0].is_integer)
        least = COARSE_LEVELS if NARROWER * _width(usual) <= width else FLAT_LEVELS
        if levels < least and not _loses_nothing(group, chosen):
            raise InputError(
                f"The images for {subject} have over 8 bits, and values so far apart that one range for all "
                f"of them leaves a typical image {levels} of 256 levels. Name the values for black and "
                f"white: {range_option(usual)} holds most of them."
            )
    return chosen


def lies_outside(spans: Iterable[Span], value_range: Range) -> bool:
    """Whether an image would come out all black or all white."""
    low, high = _union(span.bulk or span.extremes for span in spans)
    return high < value_range[0] or low > value_range[1]


def _span(plane: np.ndarray, channel: int, white: int | None) -> Span:
    is_integer = plane.dtype.kind != "f"
    values = plane.ravel() if is_integer else plane[np.isfinite(plane)]
    if not values.size:
        return Span(channel, white, is_integer, True, (0, 0), None, None)
    extremes = float(values.min()), float(values.max())
    others = values[(values > extremes[0]) & (values < extremes[1])]
    sample = others[:: 1 + others.size // SAMPLED_PIXELS]
    is_eight_bit = False
    if white:
        levels = np.append(sample, extremes) * (255 / white)
        is_eight_bit = bool(np.abs(levels - levels.round()).max() < 0.001)
    if not others.size:
        return Span(channel, white, is_integer, is_eight_bit, extremes, None, None)
    low, high = np.quantile(sample, [0.01, 0.99], method="nearest").tolist()
    inner = float(others.min()), float(others.max())
    return Span(channel, white, is_integer, is_eight_bit, extremes, inner, (low, high))


def _suits_depth(spans: Sequence[Span], white: int | None) -> bool:
    if white is None:
        return False
    low, high = _union(span.bulk or span.extremes for span in spans)
    if low < -white / 8 or high > white + white / 8:  # Filters make floats overshoot a little.
        return False
    darkest, brightest = extremes_of(spans)
    if darkest == brightest or all(span.is_eight_bit for span in spans):
        return True
    return _width(_covering(spans)) > white / 3  # Round widths halve, so that is half of it or more.


def _loses_nothing(spans: Sequence[Span], value_range: Range) -> bool:
    if value_range in (WHOLE_DEPTH, (0, spans[0].white)):
        return all(span.is_eight_bit for span in spans)
    return spans[0].is_integer and _width(value_range) <= 255


def _covering(spans: Sequence[Span]) -> Range:
    is_integer = all(span.is_integer for span in spans)
    whole = _rounded(*extremes_of(spans), is_integer)
    inners = [span.inner for span in spans if span.inner]
    if not inners:
        return whole
    inner = _rounded(*_union(inners), is_integer)
    return inner if NARROWER * _width(inner) <= _width(whole) else whole


def _rounded(low: float, high: float, is_integer: bool) -> Range:
    """A power of two wide, from a multiple of a quarter of that. So sets from one camera tend to agree."""
    width = 256.0 if is_integer else 2.0 ** math.floor(math.log2(high - low or 1))
    while True:
        for step in (width, width / 2, width / 4):
            start = math.floor(low / step) * step
            end = start + width - 1 if is_integer else start + width
            if high <= end:
                return start, end
        width *= 2


def _union(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def _width(value_range: Range) -> float:
    return value_range[1] - value_range[0]
