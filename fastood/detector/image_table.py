"""Which images a run was built from, and what each served for. It outlives the run's betons."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fastood.beton.catalog import ANY_SIDE, HASH_BYTES, TEST, VALIDATION, Catalog
from fastood.data.splits import Splits
from fastood.images.near_duplicates import first_alike, group_ids_of, pairs_with
from fastood.runs import migrate
from fastood.system.files import read_npz, write_npz


@dataclass(frozen=True, eq=False)
class ImageTable:
    """A row for each image."""

    names: np.ndarray
    hashes: np.ndarray  # Of what the source shows.
    sides: np.ndarray  # TRAIN, VALIDATION or TEST.
    tied: np.ndarray  # The side that an earlier run gave it, or ANY_SIDE.
    groups: np.ndarray | None = None
    labels: dict[str, Any] | None = None  # The file that gave the classes, and the columns that were named.

    @classmethod
    def of(cls, splits: Splits, labels: dict[str, Any] | None = None) -> Self:
        files, assignment = splits.files, splits.assignment
        parts = [(files.train, assignment.sides, assignment.groups)]
        for file, side in ((files.val, VALIDATION), (files.test, TEST)):
            if file and file is not files.train and file.catalog.provenance:
                start = sum(len(each) for each, _, _ in parts)
                parts.append((file, np.full(len(file), side, np.int8), start + np.arange(len(file))))
        columns = []
        for file, sides, groups in parts:
            tied = np.full(len(file), ANY_SIDE, np.int8) if file.catalog.sides is None else file.catalog.sides
            columns.append((*_identities(file.catalog), sides, tied, groups))
        names, hashes, sides, tied, groups = map(np.concatenate, zip(*columns, strict=True))
        return cls(names, hashes, sides, tied, groups, labels)

    def save(self, path: Path) -> None:
        write_npz(path, vars(self) | {"labels": np.array(json.dumps(self.labels))})

    @classmethod
    def load(cls, path: Path) -> "ImageTable":
        def from_arrays(labels: object = "null", **arrays: np.ndarray) -> "ImageTable":
            return cls(**migrate.image_table(arrays), labels=json.loads(str(labels)))

        return read_npz(path, from_arrays, "Restore it from a copy.")

    def hashes_on(self, sides: list[int]) -> np.ndarray:
        """As `Beton.hashes` has them."""
        return np.frombuffer(self.hashes[np.isin(self.sides, sides)].tobytes(), np.uint64)[::2]

    def with_sides(self, catalog: Catalog, only_tied: bool = False) -> Catalog:
        """A new beton's catalog, in which each of these images keeps its side."""
        given = self.tied if only_tied else self.sides
        rows = self._rows(catalog, given)
        return tied_to(catalog, np.where(rows < 0, ANY_SIDE, given[rows]))

    def with_groups(self, catalog: Catalog) -> Catalog:
        """A new beton's catalog, in which the images of one of these groups are together again."""
        if self.groups is None:
            return catalog
        rows = self._rows(catalog, self.sides)
        (found,) = np.nonzero(rows >= 0)
        return with_pairs(catalog, found[pairs_with(first_alike(self.groups[rows[found]]))])

    def _rows(self, catalog: Catalog, sides: np.ndarray) -> np.ndarray:
        """Each image's row, or -1. It is known by what it shows or else, once edited, by its name."""
        among = np.flatnonzero(sides != ANY_SIDE)
        among = among[np.argsort(-sides[among], kind="stable")]  # Of copies, the lowest side stays.
        by_name = dict(zip(self.names[among].tolist(), among, strict=True))
        by_hash = dict(zip(self.hashes[among].tolist(), among, strict=True))
        names, hashes = (each.tolist() for each in _identities(catalog))
        return np.array(
            [by_hash.get(key, by_name.get(name, -1)) for name, key in zip(names, hashes, strict=True)]
        )


def tied_to(catalog: Catalog, sides: np.ndarray) -> Catalog:
    """With these sides, or with none if every image is free."""
    return replace(catalog, sides=sides.astype(np.int8) if (sides != ANY_SIDE).any() else None)


def with_pairs(catalog: Catalog, pairs: np.ndarray) -> Catalog:
    """Its groups, joined by exact copies and by `pairs` of images."""
    assert catalog.originals is not None
    count = len(catalog.originals)
    named = catalog.originals if catalog.groups is None else catalog.groups
    groups = group_ids_of(count, pairs_with(named), pairs)
    return replace(catalog, groups=groups if (groups != np.arange(count)).any() else None)


def _identities(catalog: Catalog) -> tuple[np.ndarray, np.ndarray]:
    """The names and the hashes."""
    assert catalog.provenance is not None
    hashes = catalog.provenance.content_hashes.view(f"V{HASH_BYTES}")[:, 0]
    return np.array(list(map(catalog.provenance.name, range(len(hashes))))), hashes
