"""Which images of a recipe's betons serve which purpose. docs/splits.md gives the rules."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastood.beton.catalog import TEST, TRAIN, UNLABELLED, VALIDATION, Buckets
from fastood.beton.reader import Beton
from fastood.data.assignment import Assignment, Seen
from fastood.data.copies import Copies, Once, recorded_groups
from fastood.data.files import DataFiles
from fastood.data.framing import Frames, preprocessing_for
from fastood.data.holdout import known_and_held_out
from fastood.data.setting_aside import classes_of, set_aside, split_labelled, split_outliers
from fastood.data.settings import LEVEL, DataSettings
from fastood.data.subset import Subset
from fastood.system.errors import InputError, listing
from fastood.system.preparation import Preprocessing
from fastood.system.seeds import Stream, generator

SAMPLE_IMAGES = 2048


class Splits:
    """The images of one run.

    An `imported` network is trained already, so the test file may stand in for a training file, or add
    classes to it. `preprocessing` holds such a network to the input that it was first given. `earlier` is the
    run's own assignment or, for a new run, what its first weights have seen. With `needs_validation`, the
    test file gives validation images if those weights have seen all the others.
    """

    def __init__(
        self,
        data: DataSettings,
        seed: int,
        files: DataFiles | None = None,
        *,
        imported: bool = False,
        preprocessing: Preprocessing | None = None,
        earlier: Assignment | Seen | None = None,
        needs_validation: bool = False,
        trains_on_outliers: bool = False,
        once: Once = lambda work: work(),
    ) -> None:
        if data.train is None and not imported:
            raise InputError("data.train is required. Add it to the recipe, or pass data.train=VALUE.")
        self.data, self.seed = data, seed
        self.files = files = files or DataFiles(data, None)
        if preprocessing:
            files.check_ranges(preprocessing.preparation.range, "the network")
        self.preprocessing = preprocessing or preprocessing_for(data, files.train)
        self.input_shape = self.preprocessing.crop
        self.frames = Frames(self.preprocessing, files.distinct)
        self.classes, self.levels = self._classes_and_levels(imported)
        files.check_apart()
        # By the name of a set: its copies of other sets' images.
        self.copy_counts: Counter[str] = Counter()
        self._known = self._known_images()
        self._copies = Copies(earlier.copies if isinstance(earlier, Assignment) else {}, once)
        if not isinstance(earlier, Assignment):
            earlier = self._assign(earlier or Seen(), trains_on_outliers)
        self.assignment = earlier
        self.train = self._on_side(TRAIN)
        self.outliers = self.reserved_outliers = None
        self._all_outliers = [Subset.whole(files.outliers)] if files.outliers else []
        if files.outliers:
            self.outliers = Subset.whole(files.outliers)[~self.assignment.reserved]
            self.reserved_outliers = Subset.whole(files.outliers)[self.assignment.reserved]
        self.validation = self._validation(needs_validation)
        self.val_ood = {
            name: self._to_tune(f"data.val_ood.{name}", file) for name, file in files.val_ood.items()
        }
        self.calibration = self.reserved_outliers
        if files.calibration:
            self.calibration = self._to_tune("detector.calibration", files.calibration)
        self._check()

    def targets(self, subset: Subset) -> np.ndarray:
        """Each image's position in `classes`, or UNLABELLED."""
        position = {name: at for at, name in enumerate(self.classes)}
        by_label = [position.get(name, UNLABELLED) for name in subset.beton.catalog.classes]
        return np.array([*by_label, UNLABELLED])[subset.beton.labels[subset.indices]]

    def groups(self, *subsets: Subset) -> np.ndarray:
        """A number for each image, end to end, which its copies and its object's other photographs share."""
        files = [each.beton for each in subsets]
        numbers = []
        for each in subsets:
            numbers.append(self._group_ids(each.beton)[each.indices] * len(files) + files.index(each.beton))
        return np.concatenate(numbers)

    @cached_property
    def train_buckets(self) -> Buckets:
        """Positions in `train`, by known class."""
        return Buckets.of(self.targets(self.train), len(self.classes))

    @cached_property
    def listed_test_sets(self) -> dict[str, list[Subset]]:
        """As `test_sets`, with every image that the files have."""
        files = self.files
        known = Subset.of_classes(files.test, self.classes) if self.data.test else self._on_side(TEST)
        shifted = (Subset.of_classes(file, self.classes) for file in files.shifted.values())
        sets = {"id": [known[~known.is_in(self._validation_from_test)], *shifted]}
        for level in sorted(set(self.levels.values())):
            names = [name for name, depth in self.levels.items() if depth == level]
            parts = (Subset.of_classes(file, names) for file in dict.fromkeys([files.train, files.test]))
            if filled := [part for part in parts if len(part)]:
                sets[f"L{level}"] = filled
        return sets | {name: [Subset.whole(file)] for name, file in files.ood.items()}

    @cached_property
    def test_sets(self) -> dict[str, list[Subset]]:
        """`id`, then each level of held-out classes, then the True OOD sets."""
        known = [self._known[~self._known.is_in(self._on_side(TEST))], self.validation]
        novel = [*self._all_outliers, *self.val_ood.values()]
        novel += [self.calibration] if self.files.calibration and self.calibration else []
        sets: dict[str, list[Subset]] = {}
        tested: list[Subset] = []  # An image cannot be both known and novel, and is held out only once.
        for name, parts in self.listed_test_sets.items():
            sets[name] = []
            for part in parts:
                if name == "id":
                    is_copy = self._is_copy(part, same_class=known, any_class=novel)
                elif name in self.files.ood:
                    is_copy = self._is_copy(part, any_class=[*known, *novel], exactly=tested)
                else:  # A held-out class may differ from a known one by a scratch that no thumbnail shows.
                    is_copy = self._is_copy(part, any_class=novel, exactly=[*known, *tested])
                if len(kept := self._without(name, part, is_copy)):
                    sets[name].append(kept)
                    tested += [] if name in self.files.ood else [kept]
            if not sets[name]:
                raise InputError(_only_copies(f"test set {name!r}", self.files.test is self.files.train))
        return sets

    def find_copies(self) -> None:
        """Makes every search that an evaluation needs now, so that the run stores what they find."""
        self.groups(self.validation, *self.test_sets["id"])
        self._copies.forget_pixels()

    @cached_property
    def threshold_images(self) -> Subset:
        """The known images that set the thresholds: the validation images or else half of the test images."""
        return self.validation if len(self.validation) else self._half(self.test_sets["id"][0], 0)

    @cached_property
    def sample(self) -> Subset:
        """The known images that the default domain gate compares with."""
        images = self.train if len(self.train) else self._half(self.threshold_images, 1)
        images = images if len(images) else self.test_sets["id"][0]  # Too few to set thresholds, too.
        rows = generator(self.seed, Stream.SAMPLE).permutation(len(images))[:SAMPLE_IMAGES]
        return images[np.sort(rows)]

    def _classes_and_levels(self, imported: bool) -> tuple[list[str], dict[str, int]]:
        return known_and_held_out(self.files, self.data.holdout, imported)

    def _known_images(self) -> Subset:
        return Subset.of_classes(self.files.train, self.classes if self.data.train else ())

    def _assign(self, seen: Seen, trains_on_outliers: bool) -> Assignment:
        data, files = self.data, self.files
        is_split = data.train and (data.test_fraction or (data.val_fraction and not data.val))
        group_ids = self._copies.groups(files.train) if is_split else recorded_groups(files.train)
        reserved = np.empty(0, bool)
        if file := files.outliers:
            groups = self._copies.groups(file) if data.outlier_val_fraction else recorded_groups(file)
            reserved = split_outliers(file, groups, data, self.seed, seen)
        sides = split_labelled(files.train, group_ids, data, self.seed, seen)
        outliers = files.outliers if trains_on_outliers else None
        return Assignment.of(self._known, outliers, sides, group_ids, reserved, seen, self._copies.found)

    def _on_side(self, side: int) -> Subset:
        return self._known[self.assignment.sides[self._known.indices] == side]

    def _validation(self, needs_some: bool) -> Subset:
        """A file of their own replaces a share of the training file."""
        data, files = self.data, self.files
        self._validation_from_test = Subset(files.test, np.empty(0, np.int64))
        if files.val:
            listed = Subset.of_classes(files.val, self.classes)
            if not len(kept := self._without("data.val", listed, self._is_copy(listed, [self.train]))):
                raise InputError(_only_copies("data.val"))
            return kept
        share, seen = self._on_side(VALIDATION), self.assignment.inherited
        if len(share) or not (needs_some and data.test and data.val_fraction and seen):
            return share
        listed = Subset.of_classes(files.test, self.classes)
        random = generator(0, Stream.THRESHOLDS, 2)
        is_aside = set_aside(classes_of(files.test), self._group_ids(files.test), data.val_fraction, random)
        self._validation_from_test = listed[is_aside[listed.indices]]
        return self._validation_from_test[~self._is_copy(self._validation_from_test, [self.train])]

    def _to_tune(self, key: str, file: Beton) -> Subset:
        images = Subset.whole(file)
        is_copy = self._is_copy(images, any_class=self._all_outliers, exactly=[self._known])
        if not len(kept := self._without(key, images, is_copy)):
            raise InputError(_only_copies(key))
        return kept

    def _is_copy(
        self,
        images: Subset,
        same_class: Sequence[Subset] = (),
        any_class: Sequence[Subset] = (),
        exactly: Sequence[Subset] = (),
    ) -> np.ndarray:
        """Exact copies of these or of what the first weights saw, and near duplicates of the first two."""
        hashes = [each.hashes for each in (*same_class, *any_class, *exactly)]
        is_copy = np.isin(images.hashes, np.concatenate([self.assignment.inherited.hashes, *hashes]))
        for subsets, in_own_class in ((same_class, True), (any_class, False)):
            for other in () if self.data.keep_copies else subsets:
                # Within one file, groups have kept near duplicates together.
                if len(other) and other.beton is not images.beton:
                    is_copy |= self._copies.has_near_duplicate(images, other, in_own_class)
        return is_copy

    def _without(self, name: str, images: Subset, is_copy: np.ndarray) -> Subset:
        if is_copy.any():
            self.copy_counts[name] += int(is_copy.sum())
        return images if self.data.keep_copies else images[~is_copy]

    def _group_ids(self, file: Beton) -> np.ndarray:
        if file is self.files.train and self.data.train:
            return self.assignment.groups
        return recorded_groups(file) if self.data.keep_copies else self._copies.groups(file)

    def _half(self, images: Subset, draw: int) -> Subset:
        """Whatever their classes, some of which may have only one image."""
        group_ids = self._group_ids(images.beton)
        own = np.unique(group_ids[images.indices])
        chosen = generator(0, Stream.THRESHOLDS, draw).permutation(own)[: len(own) // 2]
        return images[np.isin(group_ids[images.indices], chosen)]

    def _check(self) -> None:
        for group, members in self.data.ood_groups.items():
            levels = [name for name in members if LEVEL.fullmatch(name)]
            if absent := [name for name in levels if name not in self.listed_test_sets]:
                raise InputError(
                    f"data.ood_groups.{group} names {absent[0]}, but no class is held out at that level."
                )
        labels = np.setdiff1d(self.targets(self._known), self.targets(self.train))
        if lost := [self.classes[label] for label in labels]:
            raise InputError(
                f"The images of {listing(lost)} are all copies of other classes' images, so none is "
                "left to train on. Keep each image in one class."
            )
        if not self.data.test and not len(self._on_side(TEST)):
            raise InputError(self._why_no_test_share())

    def _why_no_test_share(self) -> str:
        file = self.files.train
        seen = self.assignment.inherited
        if seen.unlisted or np.isin(self._known.hashes, seen.hashes).mean() > 0.5:
            return (
                f"The first weights may have been trained on all of {file.path}, so none of it can be tested "
                "on. Name images that they have not seen as data.test, and set data.test_fraction=null."
            )
        if (self.assignment.groups != np.arange(len(file))).any():
            return (
                f"No test image can be set aside, since the images of {file.path} are in so few groups. A "
                "group is one object with its copies, and each class needs three or more."
            )
        return (
            f"data.test_fraction leaves no test image, since the classes of {file.path} are so small. "
            "Raise it, or add images: at 0.15, a class needs four."
        )


def _only_copies(name: str, is_training_file: bool = False) -> str:
    remedy = "set data.test=null data.test_fraction=0.2" if is_training_file else "name other images"
    return (
        f"Every image of {name} is a copy of one that the run uses otherwise, so it shows nothing new. "
        f"Either {remedy}, or set data.keep_copies=true to take them as they are."
    )
