"""Batches of a beton or of a recipe, for a loop of the user's own."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from fastood.data.batches import Batch, CentreCrops, TrainingBatches
from fastood.data.sampler import MIN_ROWS, Batching
from fastood.data.settings import AugmentSettings, SourceChoice
from fastood.data.sources import Sources
from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.data.unsplit import NO_CLASS, Unsplit
from fastood.data.views import needs_outliers
from fastood.kernels.rows import UNIFORM
from fastood.loader.keywords import is_recipe, naming_keywords, recipe_for
from fastood.loader.position import Place
from fastood.methods.base import Method
from fastood.models.single_pass import evaluation_batch_size
from fastood.recipe import Recipe
from fastood.runs.resolving import resolved
from fastood.runs.splitting import splits_of
from fastood.system.arguments import whole_number
from fastood.system.errors import InputError, counted, suggestion
from fastood.system.host import best_device
from fastood.system.preparation import Filter
from fastood.system.ranks import Ranks

FilePath = str | PathLike[str]


class Loader:
    """Batches of augmented and normalised images. Each pass over the loader is the next epoch.

    Given a beton, it gives each of its images once an epoch. Given a recipe, it gives the batches that the
    recipe trains on, and takes only `device`, `shuffle`, `drop_last`, `rank` and `world_size` beside it.
    A batch unpacks into float32 images [N, 3, H, W] and int64 labels [N] or, with mixes or outliers, soft
    targets [N, classes]. It also has `indices` into the beton. Each batch owns its memory.

    Args:
        beton_or_recipe: The path of a beton, a `Recipe`, or a recipe's path or shipped name.
        device: Where the batches are made: "cpu", or a CUDA device.
        batch_size: The images of a step in each process. The default is 128.
        shuffle: Whether each epoch has a new order. Otherwise it has the file's.
        drop_last: Whether to leave out a last batch that is not full.
        resize: The length to which each image's shorter side is resized before it is cropped. Without it
            or a crop, images of several shapes come as squares of the size that they were converted with.
        interpolation: The filter of every resize: "bilinear", the default, or "bicubic".
        mean: What is subtracted from pixels of 0 to 1: one number or three. The default is ImageNet's.
        std: What they are then divided by, in the same form.
        augment: The keys of a recipe's `data.augment`. Without `shuffle`, a crop alone is the central one.
        epochs: The length of the training, over which an input grows from its `first_crop`.
        method: A method's name, such as "intra_mixup", or a dictionary of its `name` and its keys.
        outliers: A beton or a list of betons, for a method that trains on outliers.
        classes: The classes in the order of their labels, such as another loader's `classes`.
        source: "resident" keeps the images decoded on the device, "streamed" decodes them ahead of each
            step, and "auto", the default, chooses by the free memory.
        seed: The seed of the order and of the augmentations. The default is 0. Give every process the same.
            `torch.manual_seed` has no effect on them.
        rank: This process's number. For a beton the default is torch.distributed's, and for a recipe 0.
        world_size: The number of processes, with the same defaults. All get the same number of batches.

    Attributes:
        classes: The names of the classes, in the order of the labels and of the targets' columns.
        test_sets: The names that `test` takes.
        batch_size: The images of a step. `len(loader)` counts the batches of an epoch.
        dataset: Only its length serves, which is the number of images.

    Raises:
        InputError: A file or a setting is wrong.

    Example:
        >>> loader = fastood.Loader("train.beton", batch_size=256, augment={"pad": 4, "flip": True})
        >>> for epoch in range(10):
        ...     for images, labels in loader:
        ...         loss = torch.nn.functional.cross_entropy(model(images), labels)
    """

    batch_sampler = None  # Lightning reads this of any loader that has a `sampler`.

    def __init__(
        self,
        beton_or_recipe: FilePath | Recipe,
        device: str | torch.device = "cpu",
        *,
        batch_size: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        resize: int | None = None,
        interpolation: Filter | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        augment: Mapping[str, Any] | None = None,
        epochs: int | None = None,
        method: str | dict[str, Any] | Method | None = None,
        outliers: FilePath | Sequence[FilePath] | None = None,
        classes: Sequence[str] | None = None,
        source: SourceChoice | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        keywords = {
            "batch_size": batch_size,
            "resize": resize,
            "interpolation": interpolation,
            "mean": mean,
            "std": std,
            "augment": augment,
            "epochs": epochs,
            "method": method,
            "outliers": outliers,
            "classes": classes,
            "source": source,
            "seed": seed,
        }
        self._has_recipe = is_recipe(beton_or_recipe)
        if isinstance(device, int) and not self._has_recipe:  # Other loaders have the batch size there.
            raise InputError(f"The second argument is the device. Write batch_size={device} or 'cuda:N'.")
        self._device = best_device(device)
        self._rank = None if rank is None else whole_number("rank", rank)
        self._world_size = None if world_size is None else whole_number("world_size", world_size, least=1)
        self._batching = Batching(bool(shuffle), bool(drop_last), MIN_ROWS if self._has_recipe else 1)
        self._given_classes = classes
        self._place = Place()
        self._built: tuple[Ranks, TrainingBatches] | None = None
        if isinstance(beton_or_recipe, Recipe):
            self._open_recipe(beton_or_recipe, keywords)
        elif self._has_recipe:
            self._open_recipe(Recipe.from_yaml(Path(beton_or_recipe)), keywords)
        else:
            with naming_keywords():
                self._open_beton(Path(beton_or_recipe), keywords)
        self.classes: list[str] = [name for name in self._splits.classes if name != NO_CLASS]
        self.test_sets: list[str] = list(self._splits.listed_test_sets)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._bounds(self._ranks)) - 1

    def __iter__(self) -> Generator[Batch, None, None]:
        # Nothing moves until the first batch is asked for, since Lightning makes iterators that it drops.
        self._place = place = self._place.for_next_pass(len(self))
        if place.step < len(self):
            with closing(self._on_device(self._batches.epoch(place.epoch, place.step))) as batches:
                for batch in batches:
                    place.step += 1
                    yield batch
                    self._place = place  # A look at another pass meanwhile must not move it.
        if self._place is place:
            self._place = Place(place.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A state that was just loaded within it keeps its step.

        Args:
            epoch: Its number, from 0.
        """
        self._place = self._place.at_epoch(whole_number("The epoch", epoch))

    @property
    def batch_size(self) -> int:
        """The images of a step: of each process for a beton, and of all for a recipe."""
        return self._batch_size

    @property
    def dataset(self) -> range:
        """Only its length serves, for the loops that divide by `len(loader.dataset)`."""
        return range(len(self._splits.train))

    @property
    def sampler(self) -> SimpleNamespace:
        """Lightning, and loops that were written for a `DataLoader`, call `loader.sampler.set_epoch`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def state_dict(self) -> dict[str, int]:
        """Return the loader's place, which is the same in every process.

        Returns:
            The `epoch`, the `step` that comes next in it, and the settings that those depend on.

        Example:
            >>> torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, "last.pt")
        """
        return {"epoch": self._place.epoch, "step": self._place.step, **self._layout()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from a saved place. No earlier batch is loaded again.

        Args:
            state: What `state_dict` returned.

        Raises:
            InputError: It was saved within an epoch whose batches have other images.

        Example:
            >>> loader.load_state_dict(torch.load("last.pt")["loader"])
        """
        self._place = Place.loaded(state, self._layout())

    def epoch(self, number: int) -> Generator[Batch, None, None]:
        """Give any epoch's batches, the same on every call, without moving the loader.

        Args:
            number: The epoch, from 0.

        Returns:
            Its batches.
        """
        if number < 0:
            raise InputError(f"The epoch is {number}, but epochs are numbered from 0.")
        return self._on_device(self._batches.epoch(number))

    def validation(self) -> Generator[Batch, None, None]:
        """Give a recipe's validation images.

        Returns:
            Their batches, in order and without augmentation.
        """
        return self._in_order([self._splits.validation], labelled=True)

    def test(self, name: str = "id") -> Generator[Batch, None, None]:
        """Give one of a recipe's test sets.

        Args:
            name: One of `test_sets`: "id", a level of held-out classes, or a set of `data.ood`.

        Returns:
            Its batches, in order and without augmentation. The targets of all but "id" are uniform.
        """
        if name not in self.test_sets:
            raise InputError(f"There is no test set {name!r}. {suggestion(name, self.test_sets)}")
        return self._in_order(self._splits.test_sets[name], labelled=name == "id")

    def __getstate__(self) -> dict[str, Any]:
        """A process that is spawned with the loader opens the files for itself."""
        return {name: value for name, value in vars(self).items() if name != "_splits"} | {"_built": None}

    def _open_recipe(self, recipe: Recipe, keywords: Mapping[str, Any]) -> None:
        if given := [name for name, value in keywords.items() if value is not None]:
            raise InputError(
                f"{given[0]} applies only to a beton. Set it in the recipe, or as one of the overrides of "
                "Recipe.from_yaml."
            )
        self._recipe = resolved(recipe)
        self._batch_size = self._recipe.optim.batch_size
        self._splits.files.verify(Ranks())
        self._bounds(self._ranks)
        self._build(self._ranks)

    def _open_beton(self, path: Path, keywords: Mapping[str, Any]) -> None:
        """It loads no image yet: a framework may still start the processes, and tell each its rank."""
        self._recipe = recipe_for(path, keywords)
        augment = self._recipe.data.augment
        if augment.test_crop and not self._batching.shuffle and _only_crops(augment):
            self._recipe = recipe_for(path, {**keywords, "augment": {"crop": augment.test_crop}})
        if self._recipe.data.outliers and not needs_outliers(self._recipe.method.views()):
            raise InputError("outliers need a method that trains on them, such as method='oe'.")
        self._batch_size = self._recipe.optim.batch_size
        if keywords["batch_size"] is not None:
            self._batch_size = whole_number("batch_size", keywords["batch_size"], least=1)
        if self._recipe.data.augment.first_crop and keywords["epochs"] is None:
            raise InputError("augment.first_crop grows the input during the training. Give its epochs too.")
        splits, method = self._splits, self._recipe.method
        unlabelled = int((splits.files.train.labels == UNIFORM).sum())
        if unlabelled and any(view.mixing for view in method.views()):
            raise InputError(
                f"{method.name} mixes labels, but {path} has {counted(unlabelled, 'image')} without one. "
                "Label them, or choose no method."
            )
        self._bounds(self._ranks)
        splits.files.verify(Ranks())

    @cached_property
    def _splits(self) -> Splits:
        if self._has_recipe:
            return splits_of(self._recipe)
        return Unsplit(self._recipe.data, self._recipe.seed, self._given_classes)

    @property
    def _ranks(self) -> Ranks:
        job = Ranks()
        if not self._has_recipe and dist.is_available() and dist.is_initialized():
            job = Ranks(dist.get_rank(), dist.get_world_size())
        size = self._world_size or job.size
        if self._rank is None and size not in (1, job.size) and not self._has_recipe:
            raise InputError(f"world_size is {size}, which torch.distributed does not have. Give rank too.")
        rank = job.rank % size if self._rank is None else self._rank
        if rank >= size:
            raise InputError(f"rank is {rank}, but should be from 0 to world_size - 1 = {size - 1}.")
        return Ranks(rank, size)

    def _step_size(self, ranks: Ranks) -> int:
        """The images of a step in all processes together, which is what a recipe's batch size means."""
        return self._batch_size if self._has_recipe else self._batch_size * ranks.size

    def _bounds(self, ranks: Ranks) -> np.ndarray:
        train, step_size = self._splits.train, self._step_size(ranks)
        has = f"{train.beton.path} has {counted(len(train), 'image')} to load"
        if self._batching.drop_last and len(train) < step_size:
            raise InputError(f"{has}, so drop_last leaves no batch of {step_size}. Lower the batch size.")
        if len(train) < ranks.size:
            raise InputError(f"{has}, but each of {ranks.size} processes needs one. Use fewer processes.")
        return self._batching.bounds(len(train), step_size, ranks.size)

    def _layout(self) -> dict[str, int]:
        """Returns the settings that decide which images a step has."""
        return {
            "images": len(self._splits.train),
            "images_per_step": self._step_size(self._ranks),
            "seed": self._recipe.seed,
            "shuffle": self._batching.shuffle,
        }

    @property
    def _batches(self) -> TrainingBatches:
        ranks = self._ranks
        if self._built and self._built[0] == ranks:
            return self._built[1]
        with naming_keywords():
            return self._build(ranks)

    def _build(self, ranks: Ranks) -> TrainingBatches:
        self._built = None  # Its images must not take up the memory that the new ones need.
        splits, views, size = self._splits, list(self._recipe.method.views()), self._step_size(ranks)
        sources, batching = Sources(self._device, keep=0), replace(self._batching, centred=self._is_centred())
        batches = TrainingBatches(splits, views, size, sources, ranks, batching, self._recipe.optim.length)
        self._built = ranks, batches
        return batches

    def _is_centred(self) -> bool:
        """Whether the settings are those of validation: in order, and with no augmentation but a crop."""
        splits, augment = self._splits, self._recipe.data.augment
        if self._has_recipe or self._batching.shuffle:
            return False
        has_slack = (splits.frames.of(splits.files.train)[:, 2:] != splits.input_shape).any()
        return bool(has_slack) and _only_crops(augment)

    def _on_device(self, batches: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
        """The labels and indices come from the plan, which is on the host."""
        with closing(batches):
            for batch in batches:
                yield batch if self._device.type == "cpu" else batch.to(self._device, non_blocking=True)

    def _in_order(self, subsets: Sequence[Subset], labelled: bool) -> Generator[Batch, None, None]:
        splits, device, ranks = self._splits, self._device, self._ranks
        classes = len(splits.classes)
        size = self._recipe.eval.batch_size if self._has_recipe else self._batch_size
        size = size or evaluation_batch_size(splits.input_shape, classes, device)
        crops = CentreCrops(splits, size, device, classes)
        for subset in subsets:
            own = Subset(subset.beton, np.array_split(subset.indices, ranks.size)[ranks.rank])
            source = self._batches.sources[0]
            if own.beton is not source.beton:
                source = Sources(device, keep=0).for_one_pass(own.beton, splits.data.source)
            labels = splits.targets(own) if labelled else UNIFORM
            yield from self._on_device(crops.batches(source, own.indices, labels))


def _only_crops(augment: AugmentSettings) -> bool:
    others = augment.model_dump(exclude_defaults=True)
    return others.keys() <= {"crop", "test_crop", "outliers", "transform_outliers"}
