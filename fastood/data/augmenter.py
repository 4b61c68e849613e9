"""Runs a plan whose draws have operations. Threads make the draws on the host, and the kernel mixes them."""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import pairwise

import numpy as np
from torch import Tensor

from fastood.data import policies
from fastood.data.feed import check_indices, mix_steps
from fastood.data.plan import ONE_BITS, Plan
from fastood.data.reading_ahead import read_ahead
from fastood.data.settings import AugmentSettings, DataSettings
from fastood.data.sources import Source
from fastood.kernels import rows as col
from fastood.kernels.augmenting import augment_draws
from fastood.kernels.choosing import Choices, Policy
from fastood.kernels.mixer import Mixer
from fastood.kernels.pack import ENTRY_BYTES, pack_table
from fastood.kernels.warping import MAX_SIDE, OVERRUN
from fastood.system.errors import InputError
from fastood.system.preparation import Shape

# A thread decodes this much at a time, which bounds its memory and keeps the pixels in the cache.
CHUNK_BYTES = 4 << 20


class Augmenter:
    """For one size of input."""

    def __init__(self, data: DataSettings, shape: Shape) -> None:
        if max(shape) > MAX_SIDE:
            raise InputError(f"These augmentations take up to {MAX_SIDE} pixels. Lower data.augment.crop.")
        augment = data.augment
        jitter = np.array([augment.brightness, augment.contrast, augment.saturation, augment.hue], float)
        self.choices = Choices(
            augment.rotate, _policy(augment, shape), jitter, augment.greyscale, augment.erase
        )
        # Normalised, it is the 0 that torchvision's RandomErasing writes.
        self.fill = np.rint(255 * np.array(data.mean)).astype(np.uint8)
        self.shape = shape
        self._bicubic = data.interpolation == "bicubic"
        self._image_bytes = 3 * shape[0] * shape[1]

    def feed(
        self, plan: Plan, sources: Sequence[Source], mixer: Mixer
    ) -> Generator[tuple[Tensor, Tensor], None, None]:
        """As `feed`, with sources that are on the host. Uses `plan` up."""
        steps = [_take_draws(plan.draws[start:stop]) for start, stop in pairwise(plan.bounds.tolist())]
        sizes = [(ENTRY_BYTES + self._image_bytes) * len(draws) + OVERRUN for draws in steps]
        packs = read_ahead(sizes, lambda step, pack: self._make(steps[step], sources, pack), mixer.device)
        with closing(packs):
            yield from mix_steps(plan, [packs], mixer)

    def _make(self, draws: np.ndarray, sources: Sequence[Source], pack: np.ndarray) -> None:
        table = pack_table(np.full((len(draws), 2), self.shape))
        pack[: len(table)] = table
        out = pack.ctypes.data + len(table)
        for number, source in enumerate(sources):
            ours = draws[draws[:, col.SOURCE] == number]
            check_indices(ours[:, col.INDEX], source)
            for chunk in _chunks(ours, source):
                chunk[:, col.INDEX], pixels = source.gather(chunk[:, col.INDEX])
                augment_draws(
                    chunk, pixels.ctypes.data, self.shape, self._bicubic, self.choices, self.fill, out
                )
                out += len(chunk) * self._image_bytes


def _policy(augment: AugmentSettings, shape: Shape) -> Policy:
    if augment.policy == "rand":
        return policies.rand_augment(
            shape, augment.policy_setting("operations"), augment.policy_setting("magnitude")
        )
    if augment.policy == "trivial":
        return policies.trivial_augment_wide()
    if augment.policy == "augmix":
        return policies.augmix(shape, augment.policy_setting("severity"))
    return policies.NO_POLICY


def _take_draws(draws: np.ndarray) -> np.ndarray:
    """The distinct ones of a step's `draws` [R, 2, DRAW], by source and image. Each is made only once.

    What is left in `draws` takes a whole image from the pack of those.
    """
    source, index, seed = (draws[..., each].astype(np.int64) for each in (col.SOURCE, col.INDEX, col.SEED))
    keys = (source << 62 | index << 31 | seed).ravel()
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    distinct = draws[firsts // 2, firsts % 2]
    draws[..., col.TOP :] = 0
    draws[..., col.SOURCE] = col.KNOWN
    draws[..., col.INDEX] = places.reshape(-1, 2)
    draws[..., col.BRIGHTNESS : col.SATURATION + 1] = ONE_BITS
    return distinct


def _chunks(draws: np.ndarray, source: Source) -> list[np.ndarray]:
    """The draws of one image stay together."""
    indices = draws[:, col.INDEX]
    is_new = np.diff(indices, prepend=-1) != 0
    filled = np.cumsum(3 * source.beton.shapes[indices].prod(1, np.int64) * is_new)
    return np.split(draws, 1 + np.flatnonzero(np.diff(filled // CHUNK_BYTES))) if len(draws) else []
