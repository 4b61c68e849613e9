"""A user's own augmentation of a batch, on the device and after the kernel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastood.system.errors import InputError
from fastood.system.generators import seeded
from fastood.system.seeds import Stream, generator
from fastood.system.user_code import import_callable

KEY = "data.augment.transform"


class UserTransform:
    """Pixels from 0 to 1 in; transformed and normalised images out."""

    def __init__(
        self, name: str, mean: Sequence[float], std: Sequence[float], seed: int, device: torch.device
    ) -> None:
        self.name, self.function, self.seed = name, import_callable(KEY, name), seed
        if isinstance(self.function, type):
            raise InputError(f"{KEY}: {name} is a class. Name a function, or an instance of that class.")
        self.mean, self.std = (torch.tensor(each, device=device).view(3, 1, 1) for each in (mean, std))

    def __call__(self, images: Tensor, *position: int) -> Tensor:
        """Its random numbers follow from the seed and from `position` alone."""
        with seeded(int(generator(self.seed, Stream.TRANSFORM, *position).integers(2**32)), images.device):
            result = self.function(images.clamp_(0, 1))
        if not isinstance(result, Tensor) or result.shape != images.shape or not result.is_floating_point():
            got = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else repr(type(result))
            raise InputError(
                f"{KEY}: {self.name} was given images {list(images.shape)} and returned {got}. "
                "Return a float tensor of the same shape, with pixels from 0 to 1."
            )
        return ((result.float() - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
