"""What each image of a run's training file and outliers serves for. A run stores it."""

from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from fastood.beton.catalog import TRAIN, VALIDATION
from fastood.beton.reader import Beton
from fastood.data.subset import Subset
from fastood.system.files import read_npz, write_npz

_no_hashes = partial(np.empty, 0, np.uint64)


@dataclass(frozen=True, eq=False)
class Seen:
    """What some weights have been trained on."""

    hashes: np.ndarray = field(default_factory=_no_hashes)
    unlisted: bool = False  # They were trained elsewhere, and so perhaps on all of the training file.

    def __bool__(self) -> bool:
        return self.unlisted or bool(len(self.hashes))


@dataclass(frozen=True, eq=False)
class Assignment:
    """Runs store these arrays by their names."""

    sides: np.ndarray  # For each image of the training file: TRAIN, VALIDATION or TEST.
    groups: np.ndarray  # For each of those, the first of its group.
    reserved: np.ndarray  # For each outlier, whether it is kept from training.
    inherited: Seen  # By the weights that the run began with.
    # Hashes, which tell the run's images when its betons are gone.
    trained: np.ndarray
    validated: np.ndarray
    copies: dict[str, np.ndarray]  # What the searches for near duplicates found.

    @classmethod
    def of(
        cls,
        known: Subset,
        outliers: Beton | None,
        sides: np.ndarray,
        groups: np.ndarray,
        reserved: np.ndarray,
        inherited: Seen,
        copies: dict[str, np.ndarray],
    ) -> Self:
        """`known` are the training file's images of known classes. `outliers` are those to train on."""
        own = sides[known.indices]
        trained = known.hashes[own == TRAIN]
        if outliers:
            trained = np.concatenate([trained, outliers.hashes[~reserved]])
        return cls(sides, groups, reserved, inherited, trained, known.hashes[own == VALIDATION], copies)

    @property
    def seen(self) -> Seen:
        """By the run's final weights."""
        return Seen(np.union1d(self.inherited.hashes, self.trained), self.inherited.unlisted)

    def save(self, path: Path) -> None:
        arrays = dict(vars(self))
        inherited, copies = arrays.pop("inherited"), arrays.pop("copies")
        write_npz(path, arrays | {"inherited": inherited.hashes, "unlisted": inherited.unlisted} | copies)

    @classmethod
    def load(cls, path: Path) -> "Assignment":
        def from_arrays(inherited: np.ndarray, unlisted: np.ndarray, **arrays: np.ndarray) -> "Assignment":
            own = {each.name: arrays.pop(each.name) for each in fields(cls) if each.name in arrays}
            return cls(**own, inherited=Seen(inherited, bool(unlisted)), copies=arrays)

        return read_npz(path, from_arrays, "Restore it from a copy: it says which images were trained on.")
