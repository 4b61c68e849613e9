"""Makes a step's draws whole on the CPU, as bytes: crops each, and carries out the operations of its seed.

numba's disk cache watches this file alone. After changing one that it imports, clear `__pycache__`.
"""

import numpy as np

from fastood.kernels import rows as col
from fastood.kernels.choosing import Choices, choose_operations
from fastood.kernels.cpu import cropping_bytes, write_crop
from fastood.kernels.operations import apply_operations, scratch_bytes
from fastood.kernels.vectors import exact


@exact
def augment_draws(
    draws: np.ndarray,
    pack: int,
    shape: tuple[int, int],
    bicubic: bool,
    choices: Choices,
    fill: np.ndarray,
    out: int,
) -> None:
    """Write an image for each of `draws` [N, DRAW] from the address `out` on. See `warping.OVERRUN`."""
    height, width = shape
    memory = np.empty(max(cropping_bytes(height, width), scratch_bytes(height, width)), np.uint8)
    for at in range(len(draws)):
        image, scratch = out + 3 * height * width * at, np.int64(memory.ctypes.data)
        write_crop(draws[at], pack, height, width, bicubic, scratch, image)
        if draws[at, col.SEED]:
            operations = choose_operations(draws[at, col.SEED], choices, height, width)
            apply_operations(operations, image, height, width, fill, scratch)
