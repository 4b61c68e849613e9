"""A recipe's betons, and which of their images serve which purpose. No pixel is read or copied here."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastood.beton.catalog import UNLABELLED, Buckets, ClassPath
from fastood.beton.reader import Beton
from fastood.data.framing import Framing, input_shape
from fastood.data.holdout import held_out_classes, novelty_levels
from fastood.data.setting_aside import set_aside, set_aside_with_copies
from fastood.data.settings import LEVEL, DataSettings
from fastood.system.errors import InputError, listing
from fastood.system.preparation import Shape
from fastood.system.seeds import Stream, generator

if TYPE_CHECKING:  # Reports read splits, and need no torch.
    from fastood.system.ranks import Ranks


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
    def class_names(self) -> np.ndarray:
        """One for each image; empty where it has no label."""
        return np.array([*self.beton.catalog.classes, ""])[self.beton.labels[self.indices]]


class Splits:
    """Opens and checks the files of `data`. Classes are matched between files by name.

    An `imported` network is trained already, so the test file may stand in for a training file, or add
    classes to it. `seen_as` holds such a network to the input that it was first given.
    """

    def __init__(
        self,
        data: DataSettings,
        seed: int,
        calibration: Path | None = None,
        imported: bool = False,
        seen_as: tuple[Framing, Shape] | None = None,
    ) -> None:
        if data.train is None and not imported:
            raise InputError("data.train is required. Add it to the recipe, or pass data.train=VALUE.")
        self.data, self.seed = data, seed
        self.files: dict[str, Beton] = {}  # By recipe key.
        self._betons: dict[Path, Beton] = {}
        train_file = self._open("data.train", data.train) if data.train else None
        self.test_file = self._open("data.test", data.test) if data.test else self.files["data.train"]
        self.train_file = train_file or self.test_file
        self.val_file = self._open("data.val", data.val) if data.val else None
        self.shifted_files = self._open_named("data.shifted", data.shifted)
        self.outlier_file = self._open("data.outliers", data.outliers) if data.outliers else None
        self.ood_files = self._open_named("data.ood", data.ood)
        self.val_ood = {
            name: _whole(file) for name, file in self._open_named("data.val_ood", data.val_ood).items()
        }
        self.calibration_file = self._open("detector.calibration", calibration) if calibration else None
        self.framing, self.input_shape = seen_as or (
            Framing.of(self.train_file, data.resize),
            input_shape(data, self.train_file),
        )
        self._frames = {
            file: self.framing.frames_of(file, self.input_shape) for file in self._betons.values()
        }
        self.resizes = any(map(self.is_resized, self._frames))

        paths = self._class_paths()
        held = held_out_classes(self.train_file.catalog.levels, paths, data.holdout)
        files = self.labelled_files.values() if imported else [self.train_file]
        present = dict.fromkeys(name for file in files for name in present_classes(file))
        self.classes = [name for name in present if name not in held]
        self._check_classes(held, imported)
        self.levels = {
            name: level for name, level in novelty_levels(paths, set(self.classes)).items() if name in held
        }
        self.train, self.validation, self._test = self._split_known()
        self.outliers, self.reserved_outliers = self._split_outliers()
        self.calibration = _whole(self.calibration_file) if self.calibration_file else self.reserved_outliers
        self._check_files_are_apart()
        self._check_groups()

    def frames(self, beton: Beton) -> np.ndarray:
        """Each image's window and resized shape, as `Framing.frames` gives them."""
        if beton not in self._frames:  # A sweep's resident copy was opened by an earlier run.
            self._frames[beton] = self.framing.frames_of(beton, self.input_shape)
        return self._frames[beton]

    def is_resized(self, beton: Beton) -> bool:
        return bool(self.frames(beton)[:, 1].any())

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
        sets = {"id": [self._test, *(_images_of(file, self.classes) for file in self.shifted_files.values())]}
        for level in sorted(set(self.levels.values())):
            names = [name for name, depth in self.levels.items() if depth == level]
            files = dict.fromkeys([self.train_file, self.test_file])
            if parts := [part for file in files if len(part := _images_of(file, names))]:
                sets[f"L{level}"] = parts
        return sets | {name: [_whole(file)] for name, file in self.ood_files.items()}

    def fingerprints(self, ranks: "Ranks") -> dict[str, str]:
        """By recipe key. A beton without a catalog is read whole for this, by the first rank alone."""

        def compute() -> dict[str, str]:
            return {key: file.fingerprint for key, file in self.files.items()} if ranks.first else {}

        found = ranks.on_each(compute)[0]
        for key, file in self.files.items():
            if file.version is None:
                file.fingerprint = found[key]
        if len(set(ranks.gather(tuple(file.fingerprint for file in self.files.values())))) > 1:
            raise InputError("The machines of this job have different betons. Copy the same files to each.")
        return found

    def verify(self, ranks: "Ranks") -> None:
        """Each machine reads a file that is new to it, shared out among its processes."""

        def check() -> None:
            for beton in self._betons.values():
                beton.verify_once(ranks.local.rank, ranks.local.size)

        ranks.on_each(check)

    def _open(self, key: str, path: Path) -> Beton:
        """The beton that the recipe names under `key`."""
        try:
            if path.resolve() not in self._betons:
                self._betons[path.resolve()] = Beton(path)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        self.files[key] = self._betons[path.resolve()]
        return self.files[key]

    def _open_named(self, key: str, paths: dict[str, Path]) -> dict[str, Beton]:
        return {name: self._open(f"{key}.{name}", path) for name, path in paths.items()}

    @property
    def labelled_files(self) -> dict[str, Beton]:
        keys = [
            "data.train",
            "data.test",
            "data.val",
            *(f"data.shifted.{name}" for name in self.shifted_files),
        ]
        return {key: self.files[key] for key in keys if key in self.files}

    def _check_files_are_apart(self) -> None:
        """What thresholds and settings are chosen on is neither trained on nor tested on."""
        tuning = [f"data.val_ood.{name}" for name in self.val_ood]
        for key in (key for key in ("detector.calibration", "data.val", *tuning) if key in self.files):
            # Outliers that choose a setting may set the lower threshold too.
            shares = [key] if key == "data.val" else [*tuning, "detector.calibration"]
            fingerprint = self.files[key].fingerprint
            same = [
                name
                for name, file in self.files.items()
                if name not in shares and file.fingerprint == fingerprint
            ]
            if same:
                raise InputError(
                    f"{key} is the same file as {same[0]}. Thresholds and settings are never fitted on "
                    "test or training images: name another set."
                )

    def _check_groups(self) -> None:
        for group, members in self.data.ood_groups.items():
            if absent := [name for name in members if LEVEL.fullmatch(name) and name not in self.test_sets]:
                raise InputError(
                    f"data.ood_groups.{group} names {absent[0]}, but no class is held out at that level."
                )

    def _class_paths(self) -> list[ClassPath]:
        """The training file's tree, and any branches that only the test file has."""
        train, test = self.train_file.catalog, self.test_file.catalog
        for key, file in self.labelled_files.items():
            if not len(file.catalog.buckets.members):
                raise InputError(f"{key}: {file.path} has no labels. Convert a folder of class folders.")
        names = set(train.classes)
        extra = [path for path in test.paths if path[-1] not in names and test.levels == train.levels]
        return [*train.paths, *extra]

    def _check_classes(self, held: set[str], imported: bool) -> None:
        if len(self.classes) < 2 and not imported:
            cause = "data.holdout leaves" if held else f"{self.train_file.path} has"
            raise InputError(f"{cause} fewer than two classes to train on. A classifier needs two or more.")
        placed = held.union(self.classes)
        for key, file in self.labelled_files.items():
            if unknown := [name for name in present_classes(file) if name not in placed]:
                raise InputError(
                    f"{key} has classes that data.train lacks: {listing(unknown)}. Correct their names; "
                    "or, if they are novel, convert both with one hierarchy and list them under data.holdout."
                )
            if held.issuperset(present_classes(file)):
                raise InputError(f"{key} has no image of a known class. Hold out less, or give it more.")

    def _split_known(self) -> tuple[Subset, Subset, Subset]:
        """Training, validation and test images."""
        if not self.data.test_fraction:
            return *self._split_validation(), _images_of(self.test_file, self.classes)
        file, known = self.train_file, _images_of(self.train_file, self.classes).indices
        # Not by the run's seed, so that the runs of a study are tested on the same images.
        keys = generator(0, Stream.TEST).random(len(file))
        tested = set_aside_with_copies(file, np.ones(len(file), bool), keys, self.data.test_fraction)
        keys = generator(self.seed, Stream.VALIDATION).random(len(file))
        validated = set_aside_with_copies(file, ~tested, keys, 0 if self.val_file else self.data.val_fraction)
        train, validation, test = (
            Subset(file, known[mask[known]]) for mask in (~tested & ~validated, validated, tested)
        )
        if lost := sorted(set(self.classes) - set(train.class_names)):
            raise InputError(
                f"The images of {listing(lost)} are all copies of other classes' images, so none is "
                "left to train on. Keep each image in one class."
            )
        if not len(test):
            raise InputError(
                f"data.test_fraction leaves no test image, since the classes of {file.path} are so small. "
                "Raise it, or add images."
            )
        return (
            train,
            _images_of(self.val_file, self.classes) if self.val_file else validation,
            _images_of(self.test_file, self.classes) if self.data.test else test,
        )

    def _split_validation(self) -> tuple[Subset, Subset]:
        if self.val_file or not self.data.train:
            train = _images_of(self.train_file, self.classes if self.data.train else ())
            return train, _images_of(self.val_file or self.test_file, self.classes if self.val_file else ())
        catalog, known = self.train_file.catalog, set(self.classes)
        # One key for each image of the file, so that a class splits the same under any hold-out.
        keys = generator(self.seed, Stream.VALIDATION).random(len(self.train_file))
        parts = [
            set_aside(catalog.buckets[label], keys, self.data.val_fraction)
            for label, name in enumerate(catalog.classes)
            if name in known and len(catalog.buckets[label])
        ]
        kept, aside = (np.sort(np.concatenate(side)) for side in zip(*parts, strict=True))
        return Subset(self.train_file, kept), Subset(self.train_file, aside)

    def _split_outliers(self) -> tuple[Subset | None, Subset | None]:
        if (file := self.outlier_file) is None:
            return None, None
        keys = generator(self.seed, Stream.RESERVE).random(len(file))
        kept, aside = set_aside(np.arange(len(file)), keys, self.data.outlier_val_fraction)
        return Subset(file, np.sort(kept)), Subset(file, np.sort(aside))


def present_classes(beton: Beton) -> list[str]:
    catalog = beton.catalog
    return [name for name, count in zip(catalog.classes, catalog.buckets.counts, strict=True) if count]


def _whole(beton: Beton) -> Subset:
    return Subset(beton, np.arange(len(beton)))


def _images_of(beton: Beton, classes: Iterable[str]) -> Subset:
    wanted = set(classes)
    labels = [label for label, name in enumerate(beton.catalog.classes) if name in wanted]
    return Subset(beton, np.flatnonzero(np.isin(beton.labels, labels)))
