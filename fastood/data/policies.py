"""What torchvision's RandAugment, TrivialAugmentWide and AugMix choose from."""

import numpy as np
import torch

from fastood.kernels import operations as op
from fastood.kernels.choosing import Policy
from fastood.system.preparation import Shape

UNSIGNED = op.POSTERIZE, op.SOLARIZE
NO_POLICY = Policy(np.empty(0, np.int64), np.empty((0, 0)), 0, 0, False)


def rand_augment(shape: Shape, operations: int, magnitude: int) -> Policy:
    ranges = _ranges(0.3, (150 / 331 * shape[0], 150 / 331 * shape[1]), 30, 0.9, (8, 4))
    kinds, amounts = _table({op.IDENTITY: (0, 0), **ranges}, 31, slice(magnitude, magnitude + 1))
    return Policy(kinds, amounts, operations, operations, False)


def trivial_augment_wide() -> Policy:
    ranges = _ranges(0.99, (32, 32), 135, 0.99, (8, 2))
    kinds, amounts = _table({op.IDENTITY: (0, 0), **ranges}, 31, slice(None))
    return Policy(kinds, amounts, 1, 1, False)


def augmix(shape: Shape, severity: int) -> Policy:
    ranges = _ranges(0.3, (shape[0] / 3, shape[1] / 3), 30, 0.9, (4, 0))
    kinds, amounts = _table(ranges, 10, slice(severity))
    return Policy(kinds, amounts, 1, 3, True)


def _ranges(
    shear: float, shift: tuple[float, float], degrees: float, colour: float, bits: tuple[int, int]
) -> dict[int, tuple[float, float]]:
    """Each kind's amounts at the lowest magnitude and at the highest."""
    return {
        op.SHEAR_X: (0, shear),
        op.SHEAR_Y: (0, shear),
        op.TRANSLATE_X: (0, shift[1]),
        op.TRANSLATE_Y: (0, shift[0]),
        op.ROTATE: (0, degrees),
        **dict.fromkeys((op.BRIGHTNESS, op.SATURATION, op.CONTRAST, op.SHARPNESS), (0, colour)),
        op.POSTERIZE: bits,
        op.SOLARIZE: (1, 0),
        op.AUTOCONTRAST: (0, 0),
        op.EQUALIZE: (0, 0),
    }


def _table(ranges: dict[int, tuple[float, float]], steps: int, used: slice) -> tuple[np.ndarray, np.ndarray]:
    """The kinds, and each one's amounts with both signs."""
    table = []
    for kind, (lowest, highest) in ranges.items():
        # In torch's float32, so that whole pixels and levels fall on the same side as torchvision's.
        amounts = torch.linspace(lowest, highest, steps, dtype=torch.float32, device="cpu")[used].numpy()
        if kind == op.POSTERIZE:
            amounts = np.linspace(lowest, highest, steps)[used].round()
        table.append([*amounts, *(amounts if kind in UNSIGNED else -amounts)])
    return np.array(list(ranges)), np.array(table, np.float64)
