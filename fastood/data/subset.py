"""Some of a beton's images."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastood.beton.reader import Beton


@dataclass(frozen=True, eq=False)
class Subset:
    beton: Beton
    indices: np.ndarray

    @classmethod
    def whole(cls, beton: Beton) -> Self:
        return cls(beton, np.arange(len(beton)))

    @classmethod
    def of_classes(cls, beton: Beton, classes: Iterable[str]) -> Self:
        wanted = set(classes)
        labels = [label for label, name in enumerate(beton.catalog.classes) if name in wanted]
        return cls(beton, np.flatnonzero(np.isin(beton.labels, labels)))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: np.ndarray) -> Self:
        """`rows` are positions in the subset, or a mask of it."""
        return type(self)(self.beton, self.indices[rows])

    @property
    def fingerprint(self) -> str:
        indices = self.indices.astype("<i8").tobytes()
        return hashlib.sha256(self.beton.fingerprint.encode() + indices).hexdigest()

    @property
    def hashes(self) -> np.ndarray:
        return self.beton.hashes[self.indices]

    @property
    def source_names(self) -> np.ndarray:
        """The file that each image came from; empty in a beton without a catalog."""
        provenance = self.beton.catalog.provenance
        return np.array([provenance.name(index) if provenance else "" for index in self.indices], str)

    @property
    def class_names(self) -> np.ndarray:
        """One for each image; empty where it has no label."""
        return np.array([*self.beton.catalog.classes, ""])[self.beton.labels[self.indices]]

    def is_in(self, other: "Subset") -> np.ndarray:
        """Whether each image is one of `other`, and not merely a copy of one."""
        return np.isin(self.indices, other.indices) & (self.beton is other.beton)


def joint_fingerprint(parts: Iterable[Subset]) -> str:
    return hashlib.sha256("".join(part.fingerprint for part in parts).encode()).hexdigest()
