"""From one image to a network's input, as conversion and the kernel would have made it."""

import numpy as np
from PIL import Image

from fastood.images.faults import NeedsRange
from fastood.images.opening import ImageSource, open_rgb
from fastood.images.ranges import needs_range
from fastood.images.rendering import MAX_SOURCE_PIXELS, SPANS
from fastood.images.resizing import resized
from fastood.system.preparation import Preparation, Preprocessing


def opened(
    source: ImageSource,
    preparation: Preparation,
    most_pixels: int = MAX_SOURCE_PIXELS,
    with_pages: bool = True,
) -> Image.Image:
    """A detector that has no range cannot choose one from a single image."""
    image = open_rgb(source, preparation, most_pixels, with_pages)
    spans = image.info.get(SPANS)
    if spans and not preparation.legacy and needs_range(spans):
        raise NeedsRange("it would lose its detail in a detector that has no range", spans)
    return image


def cropped(
    preprocessing: Preprocessing, source: ImageSource, most_pixels: int = MAX_SOURCE_PIXELS
) -> np.ndarray:
    image = opened(source, preprocessing.preparation, most_pixels)
    is_prepared = isinstance(source, np.ndarray) and source.shape[:2] == preprocessing.stored
    return np.asarray(
        resized(image, preprocessing.steps_once_prepared if is_prepared else preprocessing.steps)
    )
