"""The shape at which a built detector sees its images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from fastood.converters.encoding import Sample
from fastood.detector.building.options import Options
from fastood.images.opening import aspect_ratio
from fastood.recipe import Recipe
from fastood.runs.start import card_for
from fastood.system.errors import InputError
from fastood.system.preparation import Preparation, Preprocessing, Shape

SIZE, SIZES = 224, (16, 1024)
FITS = ("stretch", "crop", "whole")
MEASURED_IMAGES = 200
LONGEST = 4  # Times the shorter side. The work grows with it.
SLACK = 1.05  # An image that is nearly 3:2 is seen so.


def preparation_for(
    options: Options, photos: Sequence[Sample], recipe: Recipe, earlier: Preparation | None
) -> Preparation:
    """What is not given is as in `earlier`."""
    usual = earlier or Preparation(SIZE, "stretch", reduced=True)
    size, fit = usual.size if options.size is None else options.size, options.fit or usual.fit
    if not isinstance(size, int) or not SIZES[0] <= size <= SIZES[1] or fit not in FITS:
        raise InputError(
            f"size should be {SIZES[0]} to {SIZES[1]} and fit one of {FITS}, not {size!r} and {fit!r}."
        )
    square = Preparation(
        size, reduced=usual.reduced, range=usual.range if options.range is None else options.range
    )
    if fit == "whole":
        return replace(square, fit="whole")
    if fit == "crop":
        return replace(square, fit="crop", shorter_side=size)
    if earlier and earlier.fit == "stretch":  # New images must not change it, or no feature would be kept.
        height, width = earlier.shape or (1, 1)
        shape = _shape(size, width / height)
    else:
        shape = _shape(size, _usual_aspect_ratio(photos))
    return replace(square, shape=shape) if shape != (size, size) and _takes(recipe, shape) else square


def _usual_aspect_ratio(photos: Sequence[Sample]) -> float:
    """Upright and lying images cancel, so that neither is stretched far."""
    files = [each.image for each in photos[:: math.ceil(len(photos) / MEASURED_IMAGES)]]
    ratios = [aspect_ratio(file) for file in files if isinstance(file, Path)]
    return geometric_mean([each for each in ratios if each] or [1])


def _shape(size: int, ratio: float) -> Shape:
    """The longer side grows by halves of the shorter, so that a transformer's patches go on fitting it."""
    halves = math.floor(2 * min(SLACK * max(ratio, 1 / ratio), LONGEST))
    longer = size * halves // 2
    return (size, longer) if ratio > 1 else (longer, size)


def _takes(recipe: Recipe, shape: Shape) -> bool:
    """Whether the network and the recipe allow an input that is no square."""
    data = recipe.data
    if data.resize or data.augment.crop or data.augment.test_crop or data.augment.quarter_turns:
        return False
    try:
        card_for(recipe, ["any"], Preprocessing(Preparation(), shape, shape, data.mean, data.std)).build()
    except InputError:
        return False
    return True
