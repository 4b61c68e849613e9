"""The steps from an image to a network's input, carried out by Pillow."""

import math
from collections.abc import Iterable

from PIL import Image, ImageOps

from fastood.images.faults import BadImage
from fastood.images.rendering import MAX_SOURCE_PIXELS
from fastood.system.preparation import Shape, Step, centre_corner

# An image that is this many times as long as it is wide is never enlarged whole, only to be cropped.
THIN = 32
FILTER_REACH = 3  # In source pixels, while enlarging.


def resized(image: Image.Image, steps: Iterable[Step]) -> Image.Image:
    remaining = list(steps)
    while remaining:
        step = remaining.pop(0)
        if remaining and remaining[0].kind == "centre" and _enlarges_thin(step, image):
            image = _enlarged_centre(image, step, remaining[0].shape_after((image.height, image.width)))
        else:
            image = _after(step, image)
    return image


def _enlarges_thin(step: Step, image: Image.Image) -> bool:
    if step.kind not in ("shorter_side", "shorter_side_at_least") or max(image.size) <= THIN * min(
        image.size
    ):
        return False
    return min(step.shape_after((image.height, image.width))) > min(image.size)


def _enlarged_centre(image: Image.Image, step: Step, crop: Shape) -> Image.Image:
    """The part of the enlarged image that a central crop would keep."""
    enlarged = step.shape_after((image.height, image.width))
    height, width = min(crop[0], enlarged[0]), min(crop[1], enlarged[1])
    row, column = centre_corner(enlarged, (height, width))
    top, bottom = (each * image.height / enlarged[0] for each in (row, row + height))
    left, right = (each * image.width / enlarged[1] for each in (column, column + width))
    # Pillow holds a box in float32, which is too coarse far from the origin. So the image is cut first.
    x = max(0, math.floor(left) - FILTER_REACH)
    y = max(0, math.floor(top) - FILTER_REACH)
    far = (
        min(image.width, math.ceil(right) + FILTER_REACH),
        min(image.height, math.ceil(bottom) + FILTER_REACH),
    )
    box = left - x, top - y, right - x, bottom - y
    return image.crop((x, y, *far)).resize((width, height), Image.Resampling[step.filter.upper()], box)


def _after(step: Step, image: Image.Image) -> Image.Image:
    shape = image.height, image.width
    height, width = step.shape_after(shape)
    if step.kind == "trim_bottom":
        if height < 1:
            raise BadImage(f"it is no taller than the {step.size} pixels to cut off")
        return image.crop((0, 0, width, height))
    if step.kind == "centre":
        top, left = centre_corner(shape, (height, width))
        return image.crop((left, top, left + width, top + height))
    if width * height > MAX_SOURCE_PIXELS:
        raise BadImage(f"it is too narrow: at {width}x{height} it would pass {MAX_SOURCE_PIXELS:,} pixels")
    resample = Image.Resampling[step.filter.upper()]
    if step.kind == "fill":
        return ImageOps.fit(image, (width, height), resample)
    return image.resize((width, height), resample)
