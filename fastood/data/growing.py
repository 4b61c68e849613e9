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


class InputSizes:
    """The epochs are shared evenly among a few sizes, from `first_crop` to `crop`.

    Where `first_crop` is a list, it has the sizes of the first epochs. The last epoch always has `crop`.
    """

    def __init__(self, splits: Splits, epochs: int) -> None:
        augment, self._epochs = splits.data.augment, epochs
        self.last = (
            training_shape(splits.data, splits.files.train) if augment.test_crop else splits.input_shape
        )
        self.shapes = [self.last]
        self._listed: list[Shape] = []
        if augment.first_crop is None:
            return
        if self.last[0] != self.last[1]:
            raise InputError("data.augment.first_crop needs a square input. Set data.augment.crop.")
        if (largest := np.max(augment.first_crop)) > self.last[0]:
            raise InputError(
                f"data.augment.first_crop is {largest}, but the input ends at {self.last[0]}. "
                "Lower it, or raise data.augment.crop."
            )
        if isinstance(augment.first_crop, int):
            self.shapes = [(side, side) for side in _sides(augment.first_crop, self.last[0], epochs)]
        else:
            self._listed = [*((side, side) for side in augment.first_crop[: epochs - 1]), self.last]
            self.shapes = sorted(set(self._listed))

    def of(self, epoch: int) -> Shape:
        if self._listed:
            return self._listed[min(epoch, len(self._listed) - 1)]
        return self.shapes[min(epoch * len(self.shapes) // self._epochs, len(self.shapes) - 1)]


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
