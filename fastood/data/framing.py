"""The scale at which a run sees stored images of any size, before it crops them."""

from dataclasses import dataclass

import numpy as np

from fastood.beton.reader import Beton
from fastood.data.settings import DataSettings
from fastood.kernels import rows as col
from fastood.system.errors import InputError
from fastood.system.preparation import Preparation, Shape, centre_corner, with_shorter_side

# An image's frame is these columns of a draw: its window, and the size to which that is resized.
FRAME = slice(col.WINDOW_CORNER, col.RESIZED_WIDTH + 1)


@dataclass(frozen=True)
class Framing:
    """With `resize`, each shorter side gets that length. Else images are made as the training set's were."""

    preparation: Preparation
    stored: Shape | None  # The shape that all training images were given, if there is one.
    resize: int | None

    @classmethod
    def of(cls, train: Beton, resize: int | None) -> "Framing":
        preparation = train.catalog.preparation
        return cls(preparation, None if preparation.fit == "keep" else train.shape, resize)

    def frames_of(self, beton: Beton, crop: Shape) -> np.ndarray:
        is_ready = beton.catalog.preparation.is_cropped_to(crop)
        return (Framing(Preparation(), None, None) if is_ready else self).frames(beton.shapes)

    def frames(self, shapes: np.ndarray) -> np.ndarray:
        """int32 [N, 4], for heights and widths [N, 2]."""
        distinct, which = _distinct(shapes)
        return np.array([self._frame(shape) for shape in distinct], np.int32).reshape(-1, 4)[which]

    def _frame(self, shape: Shape) -> tuple[int, int, int, int]:
        window, resized, most = shape, shape, self.preparation.size
        if self.resize:
            resized = with_shorter_side(shape, self.resize)
        elif self.stored:
            resized = self.stored
            if self.preparation.fit == "crop":
                scale = min(have / want for have, want in zip(shape, resized, strict=True))
                window = max(1, round(scale * resized[0])), max(1, round(scale * resized[1]))
        elif most and min(shape) > most:
            resized = with_shorter_side(shape, most)
        if resized == shape:
            return 0, 0, *shape
        top, left = centre_corner(shape, window)
        return top * col.PAIR + left, window[0] * col.PAIR + window[1], *resized


def input_shape(data: DataSettings, file: Beton) -> Shape:
    """Of a network that trains on `file`."""
    augment, resize = data.augment, data.resize
    side = augment.crop or resize
    if (shape := (side, side) if side else file.shape) is None:
        raise InputError(
            f"{file.path} holds images of several sizes. Set data.augment.crop to the network's input "
            "size, as in: data.augment.crop=224 data.resize=256"
        )
    if augment.quarter_turns and shape[0] != shape[1]:
        raise InputError("data.augment.quarter_turns needs a square input. Set data.augment.crop.")
    if side and resize and side > resize + 2 * augment.pad:
        raise InputError(f"data.augment.crop is {side}, but data.resize is only {resize}. Raise that.")
    height, width = file.shapes[file.shapes.min(1).argmax()]
    if side and not resize and side > min(height, width) + 2 * augment.pad:
        raise InputError(
            f"data.augment.crop is {side}, but {file.path} holds {width}x{height} images"
            f"{'' if file.shape else ' at most'}. Lower it, convert with --size {side} or more, "
            "or enlarge them with data.resize."
        )
    return shape


def centre_corners(shapes: np.ndarray, crop: Shape) -> np.ndarray:
    distinct, which = _distinct(shapes)
    return np.array([centre_corner(shape, crop) for shape in distinct], np.int32).reshape(-1, 2)[which]


def _distinct(shapes: np.ndarray) -> tuple[list[Shape], np.ndarray]:
    """A million photographs have only thousands of shapes."""
    keys, which = np.unique(shapes[:, 0].astype(np.int64) << 32 | shapes[:, 1], return_inverse=True)
    return [divmod(key, 1 << 32) for key in keys.tolist()], which
