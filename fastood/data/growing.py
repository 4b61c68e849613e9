"""The size of the input in each epoch of training."""

import numpy as np

from fastood.data.framing import training_shape
from fastood.data.splits import Splits
from fastood.kernels import rows as col
from fastood.system.errors import InputError
from fastood.system.preparation import Shape

MOST_SIZES = 4  # Each is compiled, and recorded as CUDA graphs, anew.
# The sizes between the ends are multiples of the first of these that fits, to suit a network's strides.
MULTIPLES = 32, 16, 8, 4, 1


def input_shapes(splits: Splits, epochs: int) -> list[Shape]:
    """Returns the shape of each epoch. The last is always `crop`, and holds for any further epochs.

    The epochs are shared evenly among a few sizes, from `first_crop` to `crop`. Where `first_crop` is a list,
    it has the sizes of the first epochs.
    """
    augment = splits.data.augment
    last = training_shape(splits.data, splits.files.train) if augment.test_crop else splits.input_shape
    if augment.first_crop is None:
        return [last]
    if last[0] != last[1]:
        raise InputError("data.augment.first_crop needs a square input. Set data.augment.crop.")
    if (largest := np.max(augment.first_crop)) > last[0]:
        raise InputError(
            f"data.augment.first_crop is {largest}, but the input ends at {last[0]}. "
            "Lower it, or raise data.augment.crop."
        )
    if isinstance(augment.first_crop, int):
        shapes = [(side, side) for side in _sides(augment.first_crop, last[0], epochs)]
        return [shapes[epoch * len(shapes) // epochs] for epoch in range(epochs)]
    return [(side, side) for side in augment.first_crop[: epochs - 1]] + [last]


def _sides(first: int, last: int, epochs: int) -> list[int]:
    if epochs == 1 or first == last:
        return [last]
    multiple = next(each for each in MULTIPLES if 2 * each <= last - first or each == 1)
    between = np.linspace(first, last, min(MOST_SIZES, epochs))[1:-1]
    rounded = [multiple * round(side / multiple) for side in between.tolist()]
    return sorted({first, *(side for side in rounded if first < side < last), last})


def shrunk_frames(frames: np.ndarray, side: int, full_side: int) -> np.ndarray:
    """So that a crop of `side` shows as much of each image as one of `full_side` would."""
    shrunk = frames.copy()
    whole = frames[:, 1] == 0
    shrunk[whole, 1] = frames[whole, 2] * col.PAIR + frames[whole, 3]
    shrunk[:, 2:] = np.maximum(np.rint(frames[:, 2:] * (side / full_side)), 1)
    return shrunk
