"""Which images of a recipe's betons serve which purpose. No pixel is read or copied here."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fastood.beton.catalog import UNLABELLED, Buckets
from fastood.beton.reader import Beton
from fastood.data.files import DataFiles
from fastood.data.framing import Frames, preprocessing_for
from fastood.data.holdout import known_and_held_out
from fastood.data.setting_aside import split_labelled, split_outliers
from fastood.data.settings import LEVEL, DataSettings
from fastood.system.errors import InputError, listing
from fastood.system.preparation import Preprocessing


@dataclass(frozen=True, eq=False)
class Subset:
    beton: Beton
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(
            self.beton.fingerprint.encode() + self.indices.astype("<i8").tobytes()
        ).hexdigest()

    @property
    def source_names(self) -> np.ndarray:
        """The file that each image came from; empty in a beton without a catalog."""
        provenance = self.beton.catalog.provenance
        return np.array([provenance.name(index) if provenance else "" for index in self.indices], str)

    @property
    def groups(self) -> np.ndarray:
        """A number for each image, which its copies and the other photographs of its object share."""
        catalog = self.beton.catalog
        leaders = catalog.originals if catalog.groups is None else catalog.groups
        return self.indices if leaders is None else leaders[self.indices]

    @property
    def class_names(self) -> np.ndarray:
        """One for each image; empty where it has no label."""
        return np.array([*self.beton.catalog.classes, ""])[self.beton.labels[self.indices]]


class Splits:
    """An `imported` network is trained already, so the test file may stand in for a training file, or add
    classes to it. `preprocessing` holds such a network to the input that it was first given.
    """

    def __init__(
        self,
        data: DataSettings,
        seed: int,
        calibration: Path | None = None,
        imported: bool = False,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        if data.train is None and not imported:
            raise InputError("data.train is required. Add it to the recipe, or pass data.train=VALUE.")
        self.data, self.seed = data, seed
        self.files = files = DataFiles(data, calibration)
        self.preprocessing = preprocessing or preprocessing_for(data, files.train)
        self.input_shape = self.preprocessing.crop
        self.frames = Frames(self.preprocessing, files.distinct)
        self.classes, self.levels = known_and_held_out(files, data.holdout, imported)
        self.train, self.validation, self._test = self._known_images()
        self.outliers, self.reserved_outliers = self._outliers()
        self.calibration = _all_of(files.calibration) if files.calibration else self.reserved_outliers
        self.val_ood = {name: _all_of(file) for name, file in files.val_ood.items()}
        files.check_apart()
        self._check_groups()

    def targets(self, subset: Subset) -> np.ndarray:
        """Each image's position in `classes`, or UNLABELLED."""
        position = {name: at for at, name in enumerate(self.classes)}
        by_label = [position.get(name, UNLABELLED) for name in subset.beton.catalog.classes]
        return np.array([*by_label, UNLABELLED])[subset.beton.labels[subset.indices]]

    @cached_property
    def train_buckets(self) -> Buckets:
        """Positions in `train`, by known class."""
        return Buckets.of(self.targets(self.train), len(self.classes))

    @cached_property
    def test_sets(self) -> dict[str, list[Subset]]:
        """`id`, then each level of held-out classes, then the True OOD sets."""
        sets = {"id": [self._test, *(_images_of(file, self.classes) for file in self.files.shifted.values())]}
        for level in sorted(set(self.levels.values())):
            names = [name for name, depth in self.levels.items() if depth == level]
            files = dict.fromkeys([self.files.train, self.files.test])
            if parts := [part for file in files if len(part := _images_of(file, names))]:
                sets[f"L{level}"] = parts
        return sets | {name: [_all_of(file)] for name, file in self.files.ood.items()}

    def _known_images(self) -> tuple[Subset, Subset, Subset]:
        """To train, validate and test on. A file of their own replaces a share of the training file."""
        data, files = self.data, self.files
        known = _images_of(files.train, self.classes if data.train else ()).indices
        train, validation, test = (
            Subset(files.train, known[mask[known]]) for mask in split_labelled(files.train, data, self.seed)
        )
        if data.test_fraction:
            _check_shares(self.classes, train, test)
        if files.val:
            validation = _images_of(files.val, self.classes)
        if data.test:
            test = _images_of(files.test, self.classes)
        return train, validation, test

    def _outliers(self) -> tuple[Subset | None, Subset | None]:
        if (file := self.files.outliers) is None:
            return None, None
        kept, reserved = split_outliers(file, self.data, self.seed)
        return Subset(file, np.flatnonzero(kept)), Subset(file, np.flatnonzero(reserved))

    def _check_groups(self) -> None:
        for group, members in self.data.ood_groups.items():
            if absent := [name for name in members if LEVEL.fullmatch(name) and name not in self.test_sets]:
                raise InputError(
                    f"data.ood_groups.{group} names {absent[0]}, but no class is held out at that level."
                )


def joint_groups(subsets: Sequence[Subset]) -> np.ndarray:
    """Of the subsets laid end to end."""
    files = [each.beton for each in subsets]
    return np.concatenate([each.groups * len(files) + files.index(each.beton) for each in subsets])


def _check_shares(classes: list[str], train: Subset, test: Subset) -> None:
    if lost := sorted(set(classes) - set(train.class_names)):
        raise InputError(
            f"The images of {listing(lost)} are all copies of other classes' images, so none is "
            "left to train on. Keep each image in one class."
        )
    if not len(test) and test.beton.catalog.groups is not None:
        raise InputError(
            f"No test image can be set aside, since the images of {test.beton.path} are in so few groups. A "
            "group is one object with its copies, and each class needs three or more."
        )
    if not len(test):
        raise InputError(
            f"data.test_fraction leaves no test image, since the classes of {test.beton.path} are so small. "
            "Raise it, or add images: at 0.15, a class needs four."
        )


def _all_of(beton: Beton) -> Subset:
    return Subset(beton, np.arange(len(beton)))


def _images_of(beton: Beton, classes: Iterable[str]) -> Subset:
    wanted = set(classes)
    labels = [label for label, name in enumerate(beton.catalog.classes) if name in wanted]
    return Subset(beton, np.flatnonzero(np.isin(beton.labels, labels)))
