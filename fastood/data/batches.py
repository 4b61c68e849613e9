"""Batches for training and for evaluation: a plan, its sources and the kernel, joined."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fastood.data.augmenter import Augmenter
from fastood.data.feed import feed
from fastood.data.plan import Plan, centred_plan
from fastood.data.sampler import TRAINER_BATCHING, Batching, RunLength, Sampler
from fastood.data.sources import Source, Sources, Streamed
from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.data.transform import UserTransform
from fastood.data.views import View, needs_outliers
from fastood.kernels import rows as col
from fastood.kernels.mixer import Mixer
from fastood.system.preparation import Shape
from fastood.system.ranks import Ranks


@dataclass(eq=False)  # Not frozen, since Lightning sets the fields of a copy to change their precision.
class Batch:
    """One step's images. It unpacks into `images` and `labels` or, with mixes or outliers, `targets`.

    `cross_entropy` takes both. A batch owns its memory, so you may keep it.

    Attributes:
        images: float32 [rows, 3, H, W], normalised and channels-last. Flatten it with `reshape`, since `view`
            refuses that layout.
        labels: int64 [rows]: positions in `loader.classes`, or -1 for no class. FFCV's own betons keep their
            numbers. It is None with mixes or outliers.
        targets: float32 [rows, classes], soft.
        indices: int64 [rows]: each image's place in its beton. A mixed row has its anchor's.
        views: A slice of the rows for each of the method's views, by name.
    """

    images: Tensor
    targets: Tensor
    views: dict[str, slice]
    indices: Tensor | None = None
    labels: Tensor | None = None

    def __iter__(self) -> Iterator[Tensor]:
        yield self.images
        yield self.targets if self.labels is None else self.labels

    def __len__(self) -> int:
        """As of the pair that it unpacks into."""
        return 2

    def __getitem__(self, position: int) -> Tensor:
        return tuple(self)[position]

    def to(self, device: str | torch.device, non_blocking: bool = False) -> Self:
        """Move the batch.

        Args:
            device: Where to.
            non_blocking: As in `Tensor.to`.

        Returns:
            The same batch with every tensor on `device`.
        """
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        moved: dict[str, Any] = {
            name: tensor.to(device, non_blocking=non_blocking) for name, tensor in tensors.items()
        }
        return replace(self, **moved)


def _indices_and_labels(plan: Plan) -> Iterator[tuple[Tensor, Tensor]]:
    """Of each step, on the host. They are read at once, since feeding a plan overwrites its indices."""
    indices, labels = torch.from_numpy(plan.anchors())
    steps = (slice(start, stop) for start, stop in pairwise(plan.bounds.tolist()))
    # Copies, or a batch that is kept or saved would take the whole epoch's with it.
    return ((indices[step].clone(), labels[step].clone()) for step in steps)


class TrainingBatches:
    def __init__(
        self,
        splits: Splits,
        views: Sequence[View],
        batch_size: int,
        sources: Sources,
        ranks: Ranks,
        batching: Batching = TRAINER_BATCHING,
        length: RunLength | None = None,
    ) -> None:
        """`length` is as in `Sampler`."""
        data, device, self.rank = splits.data, sources.device, ranks.rank
        self.sampler = Sampler(splits, views, batch_size, ranks.rank, ranks.size, batching, length)
        self._is_soft = any(view.mixing or view.outliers for view in views)
        shapes, on_host = sorted(set(self.sampler.shapes)), data.augment.has_operations
        self.transform = None
        if data.augment.transform:
            self.transform = UserTransform(data, views, splits.seed, device)
            self.transform.try_out(shapes[-1], len(splits.classes))
        self._augmenters = {shape: Augmenter(data, shape) for shape in shapes} if on_host else {}
        self.sources = [sources.for_training(splits.files.train, data.source, on_host)]
        if splits.files.outliers and needs_outliers(views):
            self.sources.append(sources.for_training(splits.files.outliers, data.source, on_host))
        self._mixers = {shape: self._mixer_for(shape, device) for shape in shapes}
        self.mixer = self._mixers[shapes[-1]]

    def _mixer_for(self, shape: Shape, device: torch.device) -> Mixer:
        splits = self.sampler.splits
        data, augment, classes = splits.data, splits.data.augment, len(splits.classes)
        # A user's transform is given pixels from 0 to 1.
        mean, std = ((0.0,) * 3, (1.0,) * 3) if self.transform else (data.mean, data.std)
        if augment.has_operations:
            return Mixer(shape, mean, std, classes, False, device, resizes=False)
        jitter = bool(augment.brightness or augment.saturation)
        is_shrunk = shape != self.sampler.shapes[-1]
        resizes = splits.frames.resizes or augment.resized_crop is not None or is_shrunk
        return Mixer(shape, mean, std, classes, jitter, device, resizes, data.interpolation == "bicubic")

    def __len__(self) -> int:
        return len(self.sampler.own_sizes)

    def epoch(self, number: int, start: int = 0) -> Generator[Batch, None, None]:
        plan = self.sampler.plan(number).from_step(start)
        anchors = _indices_and_labels(plan)
        shape = self.sampler.shape(number)
        run = self._augmenters[shape].feed if self._augmenters else feed
        with closing(run(plan, self.sources, self._mixers[shape])) as steps:
            for step, (images, targets) in enumerate(steps, start):
                indices, labels = next(anchors)
                views = self.sampler.slices(step)
                if self.transform:
                    images = self.transform(images, targets, labels, views, (number, step, self.rank))
                yield Batch(images, targets, views, indices, None if self._is_soft else labels)

    def evaluation_inputs(
        self, images: Subset, positions: np.ndarray, batch_size: int
    ) -> Callable[[], Iterable[Tensor]]:
        """A function that gives these of `images` in order, without augmentation."""
        device, source = self.mixer.device, self.sources[0]
        if images.beton is not self.sampler.splits.files.train:
            source = Streamed(images.beton, device)
        crops, indices = CentreCrops(self.sampler.splits, batch_size, device), images.indices[positions]
        return lambda: (batch.images for batch in crops.batches(source, indices))

    def pictured(self, batch: Batch) -> Batch:
        """What to show a person of it."""
        return batch


class CentreCrops:
    """Evaluation's batches. Targets have `classes` columns; one will do where nothing reads them."""

    def __init__(self, splits: Splits, batch_size: int, device: torch.device, classes: int = 1) -> None:
        self.splits, self.batch_size, data = splits, batch_size, splits.data
        self._late, mean, std = None, data.mean, data.std
        # The kernel's one multiply-add rounds otherwise than torchvision, which OpenOOD's inputs must equal.
        if splits.preprocessing.preparation.plain:
            self._late = torch.tensor([mean, std], device=device)[..., None, None]
            mean, std = (0.0,) * 3, (1 / 255,) * 3
        resizes, bicubic = splits.frames.resizes, splits.preprocessing.interpolation == "bicubic"
        self.mixer = Mixer(splits.input_shape, mean, std, classes, False, device, resizes, bicubic)

    def batches(
        self, source: Source, indices: np.ndarray, labels: np.ndarray | int = col.UNIFORM
    ) -> Generator[Batch, None, None]:
        frames = self.splits.frames.of(source.beton)[indices]
        plan = centred_plan(indices, frames, self.mixer.shape, self.batch_size, labels)
        anchors = _indices_and_labels(plan)
        with closing(feed(plan, [source], self.mixer)) as steps:
            for images, targets in steps:
                if self._late is not None:
                    images.div_(255).sub_(self._late[0]).div_(self._late[1])
                yield Batch(images, targets, {"clean": slice(0, len(images))}, *next(anchors))
