"""The scale at which a run sees stored images of any size, before it crops them."""

from collections.abc import Iterable

import numpy as np

from fastood.beton.reader import Beton
from fastood.data.settings import DataSettings
from fastood.kernels import rows as col
from fastood.system.errors import InputError
from fastood.system.preparation import Preprocessing, Shape, Step, centre_corner

# An image's frame is these columns of a draw: its window, and the size to which that is resized.
FRAME = slice(col.WINDOW_CORNER, col.RESIZED_WIDTH + 1)


class Frames:
    """A network's scaling step, worked out for each image of a beton, in the form that a plan holds."""

    def __init__(self, preprocessing: Preprocessing, files: Iterable[Beton]) -> None:
        self._preprocessing = preprocessing
        self._by_file: dict[Beton, np.ndarray] = {}
        self.resizes = any(map(self.is_resized, files))

    def of(self, file: Beton) -> np.ndarray:
        """int32 [N, 4]."""
        if file not in self._by_file and len(file.parts) > 1:
            self._by_file[file] = np.concatenate([self.of(part) for part in file.parts])
        if file not in self._by_file:
            is_ready = file.catalog.preparation.is_cropped_to(self._preprocessing.crop)
            steps = [] if is_ready else self._preprocessing.scaling
            distinct, which = _distinct(file.shapes)
            self._by_file[file] = np.array([_frame(steps, shape) for shape in distinct], np.int32)[which]
        return self._by_file[file]

    def is_resized(self, file: Beton) -> bool:
        return bool(self.of(file)[:, 1].any())

    def key(self, file: Beton) -> str:
        """Part of the name of a run's stored features, so its wording is fixed."""
        if not self.is_resized(file):
            return ""
        steps = self._preprocessing
        text = f"Framing(preparation={steps.preparation}, stored={steps.stored}, resize={steps.resize})"
        return text + ", enlarged" * steps.enlarges + ", bicubic" * (steps.interpolation == "bicubic")


def _frame(steps: list[Step], shape: Shape) -> tuple[int, int, int, int]:
    resized = shape
    for step in steps:
        resized = step.shape_after(resized)
    if resized == shape:
        return 0, 0, *shape
    window = shape
    if steps[0].kind == "fill":
        scale = min(have / want for have, want in zip(shape, resized, strict=True))
        window = max(1, round(scale * resized[0])), max(1, round(scale * resized[1]))
    top, left = centre_corner(shape, window)
    return top * col.PAIR + left, window[0] * col.PAIR + window[1], *resized


def preprocessing_for(data: DataSettings, file: Beton) -> Preprocessing:
    """Of a network that trains on `file`."""
    preparation = file.catalog.preparation
    stored = None if preparation.fit == "keep" else file.shape
    crop = training_shape(data, file)
    resize = data.resize or (_usual_side(data, file, max(crop)) if data.auto_resize else None)
    enlarges = data.auto_resize and not (resize or stored)
    if side := data.augment.test_crop:
        _check_side("test_crop", side, 0, data, file)
        if enlarges or (resize and side > resize):
            raise InputError(
                "data.augment.test_crop is cut from an image of one scale. Set data.resize to it."
            )
        crop = side, side
    return Preprocessing(preparation, stored, crop, data.mean, data.std, resize, enlarges, data.interpolation)


def _usual_side(data: DataSettings, file: Beton, crop: int) -> int | None:
    """The shorter side to give every image, if the training images call for one."""
    preparation, side = file.catalog.preparation, int(np.median(file.shapes.min(1)))
    # A central crop would not fit, or would show far less than training saw.
    if data.augment.resized_crop and not crop <= side <= 1.5 * crop:
        return round(crop * 8 / 7)
    if preparation.fit == "keep" and preparation.size == side >= crop:  # Other files may have other sizes.
        return side
    return None


def training_shape(data: DataSettings, file: Beton) -> Shape:
    augment = data.augment
    side = augment.crop or data.resize
    if (shape := (side, side) if side else file.shape) is None:
        raise InputError(
            f"{file.path} holds images of several sizes. Set data.augment.crop to the network's input "
            "size, as in: data.augment.crop=224 data.resize=256"
        )
    if augment.reflect and 2 * augment.pad >= min(shape):
        raise InputError(
            f"data.augment.reflect needs a pad of under half the input's side, {min(shape)}. "
            "Lower data.augment.pad."
        )
    if augment.quarter_turns and shape[0] != shape[1]:
        raise InputError("data.augment.quarter_turns needs a square input. Set data.augment.crop.")
    enlarges_itself = augment.resized_crop and data.auto_resize and not data.resize
    if side and not enlarges_itself:
        _check_side("crop", side, augment.pad, data, file)
    return shape


def _check_side(key: str, side: int, pad: int, data: DataSettings, file: Beton) -> None:
    if data.resize and side > data.resize + 2 * pad:
        raise InputError(f"data.augment.{key} is {side}, but data.resize is only {data.resize}. Raise that.")
    height, width = file.shapes[file.shapes.min(1).argmax()]
    if not data.resize and side > min(height, width) + 2 * pad:
        raise InputError(
            f"data.augment.{key} is {side}, but {file.path} holds {width}x{height} images"
            f"{'' if file.shape else ' at most'}. Lower it, convert with --size {side} or more, "
            "or enlarge them with data.resize."
        )


def centre_corners(shapes: np.ndarray, crop: Shape) -> np.ndarray:
    distinct, which = _distinct(shapes)
    return np.array([centre_corner(shape, crop) for shape in distinct], np.int32).reshape(-1, 2)[which]


def _distinct(shapes: np.ndarray) -> tuple[list[Shape], np.ndarray]:
    """A million photographs have only thousands of shapes."""
    keys, which = np.unique(shapes[:, 0].astype(np.int64) << 32 | shapes[:, 1], return_inverse=True)
    return [divmod(key, 1 << 32) for key in keys.tolist()], which
