"""A recipe's batches, for a loop of the user's own."""

from collections.abc import Generator, Sequence

import numpy as np
import torch

from fastood.data.batches import Batch, CentreCrops, TrainingBatches
from fastood.data.sources import Sources
from fastood.data.subset import Subset
from fastood.kernels.rows import UNIFORM
from fastood.models.single_pass import evaluation_batch_size
from fastood.recipe import Recipe
from fastood.system.errors import InputError, suggestion
from fastood.system.host import best_device
from fastood.system.ranks import Ranks
from fastood.workflows.resolving import resolved
from fastood.workflows.splitting import splits_of


class Loader:
    """The batches that `recipe` trains, validates and tests on. Each batch owns its memory.

    With several processes, give each its `rank` and the `world_size`; each gets its own share of the images.
    """

    def __init__(
        self, recipe: Recipe, device: str | torch.device = "cpu", *, rank: int = 0, world_size: int = 1
    ) -> None:
        recipe = resolved(recipe)
        self._splits = splits = splits_of(recipe)
        self._sources, self._ranks = Sources(best_device(device), keep=0), Ranks(rank, world_size)
        splits.files.verify(Ranks())
        self.classes: list[str] = splits.classes  # In the order of the targets' columns.
        self.test_sets: list[str] = list(splits.listed_test_sets)
        views, self._batch_size = list(recipe.method.views()), recipe.eval.batch_size
        self._batches = TrainingBatches(splits, views, recipe.optim.batch_size, self._sources, self._ranks)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._batches)

    def epoch(self, number: int) -> Generator[Batch, None, None]:
        """The batches of epoch `number`, from 0: the same on every call."""
        if number < 0:
            raise InputError(f"The epoch is {number}, but epochs are numbered from 0.")
        return self._batches.epoch(number)

    def validation(self) -> Generator[Batch, None, None]:
        """The validation images, in order and without augmentation."""
        return self._in_order([self._splits.validation], labelled=True)

    def test(self, name: str = "id") -> Generator[Batch, None, None]:
        """One of `test_sets`, in the same way. The targets of all but `id` are uniform."""
        if name not in self.test_sets:
            raise InputError(f"There is no test set {name!r}. {suggestion(name, self.test_sets)}")
        return self._in_order(self._splits.test_sets[name], labelled=name == "id")

    def _in_order(self, subsets: Sequence[Subset], labelled: bool) -> Generator[Batch, None, None]:
        splits, device, classes = self._splits, self._sources.device, len(self.classes)
        size = self._batch_size or evaluation_batch_size(splits.input_shape, classes, device)
        crops = CentreCrops(splits, size, device, classes)
        for subset in subsets:
            own = Subset(subset.beton, np.array_split(subset.indices, self._ranks.size)[self._ranks.rank])
            source = self._batches.sources[0]
            if own.beton is not source.beton:
                source = self._sources.for_one_pass(own.beton, splits.data.source)
            yield from crops.batches(source, own.indices, splits.targets(own) if labelled else UNIFORM)
