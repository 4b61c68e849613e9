"""Writing a beton from Python."""

import re
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from fastood.converters.arrays import array_images
from fastood.converters.dataset import dataset_images
from fastood.converters.encoding import MAX_SIDE
from fastood.converters.folder import folder_images
from fastood.converters.workers import Threads
from fastood.converters.writer import ImageSet, note_cropping, write_beton
from fastood.system.arguments import whole_number
from fastood.system.errors import InputError, suggestion
from fastood.system.preparation import Fit, Preparation

# The converters' messages name the command's flags.
KEYWORDS = {"--size N": "size=N", "--fit keep": 'fit="keep"', "--skip-bad": "skip_bad=True"}
FLAG = re.compile("|".join(KEYWORDS))


def convert(
    source: Any,
    out: str | PathLike[str],
    *,
    labels: Any = None,
    size: int | None = None,
    fit: Fit = "stretch",
    jpeg: int | None = None,
    hierarchy: str | PathLike[str] | None = None,
    skip_bad: bool = False,
) -> Path:
    """Write images to a beton, a few at a time. A failure leaves an older file as it was.

    Args:
        source: A folder with a subfolder for each class; a uint8 array [N, H, W, 3], or its `.npy` file; or
            a torch `Dataset` or a list that gives (image, label). Such an image is a PIL image, or an array
            or a tensor of uint8 or of floats from 0 to 1.
        out: The file to write.
        labels: A whole number or a name for each image, with -1 for no class. They replace a dataset's own.
        size: Store squares of this side or, with `fit="keep"`, a shorter side of at most this.
        fit: "stretch" to the square, "crop" the central one, pad the "whole" image, or "keep" its shape.
        jpeg: Store JPEGs of this quality, from 1 to 100, and not raw pixels.
        hierarchy: A CSV table that sorts the classes into groups.
        skip_bad: Whether to leave out a broken image file, with a note, and not stop at it.

    Returns:
        The path of the beton.

    Raises:
        InputError: An image, a label or a setting is wrong.

    Example:
        >>> fastood.convert("photos", "train.beton", size=256, fit="keep", jpeg=90)
        >>> fastood.convert(pixels, "digits.beton", labels=digits)
    """
    if size is not None:
        size = whole_number("size", size, 1, MAX_SIDE)
    if jpeg is not None:
        jpeg = whole_number("jpeg", jpeg, 1, 100)
    if fit not in get_args(Fit):
        raise InputError(f"There is no fit {fit!r}. {suggestion(str(fit), get_args(Fit))}")
    if not isinstance(out, str | PathLike):
        raise InputError(f"out is a {type(out).__name__}, but should be the path of the beton to write.")
    path, preparation = Path(out).expanduser(), Preparation(size, fit)
    if isinstance(source, str | PathLike):
        source = Path(source).expanduser()
    # Where pixels are only copied, threads would spend more time on taking turns than they save.
    is_light = not (size or jpeg or (isinstance(source, Path) and source.is_dir()))
    try:
        images = _images(source, labels, Path(hierarchy).expanduser() if hierarchy else None)
        with closing(Threads(1 if is_light else None)) as workers:
            elongated = write_beton(images, path, preparation, jpeg, skip_bad, workers)
    except InputError as error:
        error.args = (FLAG.sub(lambda flag: KEYWORDS[flag[0]], str(error)),)
        raise
    note_cropping(elongated, preparation)
    return path


def _images(source: Any, labels: Any, hierarchy: Path | None) -> ImageSet:
    if isinstance(source, Path) and source.suffix != ".npy":
        if labels is not None:
            raise InputError(f"labels do not apply to {source}, since a folder's subfolders are its classes.")
        return folder_images(source, hierarchy)
    # An array of objects is a list of images of several sizes.
    is_array = hasattr(source, "shape") and str(getattr(source, "dtype", "object")) != "object"
    if is_array or isinstance(source, Path):
        return array_images(source, labels, hierarchy)
    return dataset_images(source, labels, hierarchy)
