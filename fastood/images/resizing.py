"""The steps from an image to a network's input, carried out by Pillow."""

from collections.abc import Iterable

from PIL import Image, ImageOps

from fastood.images.rendering import MAX_SOURCE_PIXELS, BadImage
from fastood.system.preparation import Step, centre_corner


def resized(image: Image.Image, steps: Iterable[Step]) -> Image.Image:
    for step in steps:
        image = _after(step, image)
    return image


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
