"""Images that are an array: in memory, or in a `.npy` file that is read a piece at a time."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fastood.converters.classes import labelling_by_number
from fastood.converters.encoding import Sample
from fastood.converters.labels import python_label_text
from fastood.converters.writer import ImageSet
from fastood.images.opening import ImageSource
from fastood.system.errors import InputError, counted, first_line

PIECE_BYTES = 16 << 20
CHANNELS = (1, 3, 4)


def array_images(source: Any, labels: Any, hierarchy: Path | None) -> ImageSet:
    """`source` is a file's `Path`, or an array: NumPy's, torch's, or any other that can be sliced."""
    is_file = isinstance(source, Path)
    array = _mapped(source) if is_file else source
    _check_array(str(source) if is_file else "The array", array)

    def images() -> Iterator[ImageSource]:
        length = max(1, PIECE_BYTES // int(np.prod(array.shape[1:])))
        for start in range(0, len(array), length):
            # Each piece has a map of its own, so that the pages that were read do not stay with the process.
            pixels = as_numpy((_mapped(source) if is_file else array)[start : start + length])
            if pixels.ndim == 4 and channel_axis(pixels.shape[1:], -1) == 0:
                pixels = pixels.transpose(0, 2, 3, 1)
            yield from map(as_source, np.ascontiguousarray(pixels))

    return labelled_images(str(source) if is_file else "the array", images(), len(array), labels, hierarchy)


def labelled_images(
    where: str, images: Iterable[ImageSource], count: int, labels: Any, hierarchy: Path | None
) -> ImageSet:
    """`labels` has a value for each image, or is the path of a `.npy` file that has, or is None."""
    texts = [""] * count if labels is None else _label_texts(where, labels, count)
    paths, levels, numbers = labelling_by_number(where, texts, (), hierarchy)
    samples = (Sample(f"image {index}", image, numbers[index]) for index, image in enumerate(images))
    return ImageSet(samples, count, paths, levels)


def as_numpy(values: Any) -> np.ndarray:
    """A copy, since a source may fill one buffer again and again."""
    if not hasattr(values, "detach"):
        return np.array(values)
    tensor = values.detach().cpu()
    return np.array((tensor.float() if tensor.is_floating_point() else tensor).numpy())


def channel_axis(shape: tuple[int, ...], preferred: int) -> int | None:
    """Of an image with three axes: the first (0) or the last (-1), or None if neither can hold channels."""
    fitting = [axis for axis in (preferred, -1 - preferred) if shape[axis] in CHANNELS]
    return fitting[0] if fitting else None


def as_source(pixels: np.ndarray) -> ImageSource:
    """Of [H, W] or [H, W, C]. Transparency and deep greys go through Pillow, as those of a file do."""
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    return Image.fromarray(pixels) if pixels.shape[2:] == (4,) or pixels.dtype != np.uint8 else pixels


def _check_array(where: str, array: Any) -> None:
    shape = list(array.shape)
    has_greys = len(shape) == 3 and shape[2] not in CHANNELS  # Otherwise it is a single image.
    has_colours = len(shape) == 4 and channel_axis(array.shape[1:], -1) is not None
    if not (has_greys or has_colours) or 0 in shape:
        raise InputError(
            f"{where} has the shape {shape}. Give images as [N, H, W, 3], or greys as [N, H, W]."
        )
    if (kind := str(array.dtype).removeprefix("torch.")) != "uint8":
        raise InputError(f"{where} holds {kind}. Give pixels from 0 to 255 as uint8.")


def _label_texts(where: str, labels: Any, count: int) -> list[str]:
    values = _mapped(Path(labels)) if isinstance(labels, str | PathLike) else labels
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, Iterable) or isinstance(values, dict | set):
        raise InputError(f"The labels are {values!r:.40}. Give a list or an array, with one for each image.")
    texts = [python_label_text(value, where, index) for index, value in enumerate(values)]
    if len(texts) != count:
        raise InputError(
            f"There are {counted(len(texts), 'label')}, but {where} has {counted(count, 'image')}. "
            "Give one for each, with -1 for no class."
        )
    return texts


def _mapped(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not a whole .npy file of numbers or text: {first_line(error)} "
            "Save one array with numpy.save."
        ) from None
