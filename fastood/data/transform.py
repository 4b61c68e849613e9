"""A user's own augmentation of a batch, on the device and after the kernel."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastood.data.settings import DataSettings
from fastood.data.views import View, view_names
from fastood.kernels.normaliser import Normaliser
from fastood.system.errors import InputError
from fastood.system.generators import seeded
from fastood.system.seeds import Stream, generator
from fastood.system.user_code import import_callable

KEY = "data.augment.transform"
OFFERED = "views", "labels", "targets", "epoch"
Position = tuple[int, int, int]  # The epoch, the step and the rank.


class UserTransform:
    """Pixels from 0 to 1 in; transformed and normalised images out."""

    def __init__(self, data: DataSettings, views: Sequence[View], seed: int, device: torch.device) -> None:
        assert data.augment.transform
        self.name, self.seed, self.device = data.augment.transform, seed, device
        self.function = import_callable(KEY, self.name)
        if isinstance(self.function, type):
            raise InputError(f"{KEY}: {self.name} is a class. Name a function, or an instance of that class.")
        self._wanted = _wanted_arguments(self.function, self.name)
        self._views = dict(zip(view_names(views), views, strict=True))
        shows_all = data.augment.outliers or data.augment.transform_outliers
        self._shown = [name for name, view in self._views.items() if shows_all or not view.outliers_per_image]
        # Only floats that were jittered, or the GPU's arithmetic, can round past the ends.
        self._clamps = bool(data.augment.brightness or data.augment.saturation) or device.type != "cpu"
        self._normalise = Normaliser(data.mean, data.std, device)

    def try_out(self, shape: tuple[int, int], classes: int) -> None:
        """On two black images for each view, so that it fails before any work."""
        views = {name: slice(2 * at, 2 * at + 2) for at, name in enumerate(self._views)}
        images = torch.zeros(2 * len(views), 3, *shape, device=self.device)
        targets = torch.full((len(images), classes), 1 / classes, device=self.device)
        self(images, targets, torch.zeros(len(images), dtype=torch.int64), views, (0, 0, 0))

    def __call__(
        self, images: Tensor, targets: Tensor, labels: Tensor, views: dict[str, slice], position: Position
    ) -> Tensor:
        """Its random numbers follow from the seed and from `position`."""
        if self._clamps:
            images.clamp_(0, 1)
        if len(self._shown) == len(views):
            return self._normalise(self._transformed([images, targets, labels], views, position))
        if self._shown:
            own, start = {}, 0
            for name in self._shown:
                own[name] = slice(start, start := start + views[name].stop - views[name].start)
            parts = [torch.cat([each[views[name]] for name in own]) for each in (images, targets, labels)]
            result = self._transformed(parts, own, position)
            for name, rows in own.items():
                images[views[name]] = result[rows]
        return self._normalise(images)

    def _transformed(self, tensors: list[Tensor], views: dict[str, slice], position: Position) -> Tensor:
        images, targets, labels = tensors
        if "labels" in self._wanted:
            labels = labels.to(self.device, non_blocking=True)
        offered = dict(zip(OFFERED, (dict(views), labels, targets, position[0]), strict=True))
        with seeded(int(generator(self.seed, Stream.TRANSFORM, *position).integers(2**32)), self.device):
            result = self.function(images, **{name: offered[name] for name in self._wanted})
        if not isinstance(result, Tensor) or result.shape != images.shape or not result.is_floating_point():
            got = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else repr(type(result))
            raise InputError(
                f"{KEY}: {self.name} was given images {list(images.shape)} and returned {got}. "
                "Return a float tensor of the same shape, with pixels from 0 to 1."
            )
        return result


def _wanted_arguments(function: Callable[..., Any], name: str) -> list[str]:
    """The parameters after the first that have no default."""
    try:
        signature = inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    except (TypeError, ValueError):  # Compiled functions have none.
        return []
    wanted = [
        each.name
        for each in list(signature.parameters.values())[1:]
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    unknown = [each for each in wanted if each not in OFFERED]
    if unknown and not hasattr(function, "__wrapped__"):  # A decorator may supply it.
        raise InputError(
            f"{KEY}: {name} needs the argument {unknown[0]!r}. After the images it may take "
            f"{', '.join(OFFERED)}; give any other a default."
        )
    return [each for each in wanted if each in OFFERED]
