"""The rows of an epoch or of an evaluation pass, step by step."""

from dataclasses import dataclass

import numpy as np

from fastood.data.framing import FRAME, centre_corners
from fastood.kernels import rows as col
from fastood.system.preparation import Shape

ONE_BITS = np.float32(1).view(np.int32)


@dataclass(frozen=True, eq=False)
class Plan:
    rows: np.ndarray  # int32 [R, ROW]; see fastood.kernels.rows.
    bounds: np.ndarray  # Step `s` is `rows[bounds[s]:bounds[s + 1]]`.

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def draws(self) -> np.ndarray:
        """A view [R, 2, DRAW] of each row's anchor and partner."""
        return self.rows[:, : 2 * col.DRAW].reshape(-1, 2, col.DRAW, copy=False)

    def anchors(self) -> np.ndarray:
        """int64 [2, R]: each row's own image in its beton, and that image's label."""
        return np.stack([self.rows[:, col.INDEX], self.rows[:, col.LABEL]], dtype=np.int64)

    def from_step(self, step: int) -> "Plan":
        return Plan(self.rows[self.bounds[step] :], self.bounds[step:] - self.bounds[step])


def leave_unmixed(rows: np.ndarray) -> None:
    """Complete rows that have only their anchors."""
    rows[:, col.PARTNER : col.PARTNER + col.DRAW] = rows[:, : col.DRAW]
    rows[:, col.BLEND] = rows[:, col.LAMBDA] = ONE_BITS
    rows[:, col.BOX_TOP :] = 0


def centred_plan(
    indices: np.ndarray,
    frames: np.ndarray,
    crop: Shape,
    batch_size: int,
    labels: np.ndarray | int = col.UNIFORM,
) -> Plan:
    """The images in order, each with its frame, the central crop and no other augmentation."""
    rows = np.zeros((len(indices), col.ROW), np.int32)
    rows[:, col.INDEX], rows[:, col.LABEL] = indices, labels
    rows[:, FRAME] = frames
    rows[:, col.TOP : col.LEFT + 1] = centre_corners(frames[:, 2:], crop)
    rows[:, col.BRIGHTNESS] = rows[:, col.SATURATION] = ONE_BITS
    leave_unmixed(rows)
    return Plan(rows, np.append(np.arange(0, len(rows), batch_size), len(rows)))
