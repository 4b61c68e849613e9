"""A beton taken whole, for a loop of the user's own."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from fastood.beton.catalog import MAX_CLASSES, TRAIN
from fastood.beton.reader import Beton
from fastood.data.assignment import Assignment, Seen
from fastood.data.files import DataFiles
from fastood.data.settings import DataSettings
from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.system.errors import InputError, listing

NO_CLASS = ""  # The kernels write at least one column of targets, also for a file without labels.


class Unsplit(Splits):
    """Every image of `data.train` and every outlier is trained on, so no copies need to be found.

    `classes` gives the labels their numbers, in place of the file's own order.
    """

    def __init__(self, data: DataSettings, seed: int, classes: Sequence[str] | None = None) -> None:
        self._given_classes = classes
        files = DataFiles(data, None)
        if not (files.train.shape or data.resize or data.augment.crop):  # A batch needs one size.
            data = data.model_copy(update={"resize": files.train.catalog.preparation.size})
        super().__init__(data, seed, files)

    @cached_property
    def test_sets(self) -> dict[str, list[Subset]]:
        return {"id": [self.train]}

    def _classes_and_levels(self, imported: bool) -> tuple[list[str], dict[str, int]]:
        file = self.files.train
        if self._given_classes is None:
            return _own_classes(file) or [NO_CLASS], {}
        is_list = isinstance(self._given_classes, Iterable) and not isinstance(self._given_classes, str)
        classes = [str(name) for name in self._given_classes] if is_list else []
        if not classes or len(set(classes)) < len(classes):
            raise InputError("classes should be a list that names each class once, as loader.classes does.")
        if missing := sorted(set(file.catalog.present_classes) - set(classes)):
            raise InputError(f"{file.path} has images of {listing(missing)}. Add those to classes.")
        return classes, {}

    def _known_images(self) -> Subset:
        return Subset.whole(self.files.train)

    def _assign(self, seen: Seen, trains_on_outliers: bool) -> Assignment:
        count = len(self.files.train)
        reserved = np.zeros(len(self.files.outliers or ()), bool)
        no_hashes = np.empty(0, np.uint64)  # Nothing stores this split.
        return Assignment(np.full(count, TRAIN), np.arange(count), reserved, seen, no_hashes, no_hashes, {})


def _own_classes(file: Beton) -> list[str]:
    """A beton of FFCV's own writer keeps the numbers that it was given, even if some are not used."""
    classes = list(file.catalog.classes)
    if file.version is None and classes and int(classes[-1]) < MAX_CLASSES:
        return [str(number) for number in range(int(classes[-1]) + 1)]
    return classes
