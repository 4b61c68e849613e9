"""Which images a run was given, and what each served for. It outlives the run's betons."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from fastood.beton.catalog import ANY_SIDE, HASH_BYTES, Provenance
from fastood.data.subset import Subset
from fastood.system.files import read_npz, write_npz

STORED_CHUNKS = "stretches"  # The name of that array in a run's file.


@dataclass(frozen=True, eq=False)
class Manifest:
    """A row for each image."""

    names: np.ndarray
    hashes: np.ndarray  # Of what the source shows.
    checksums: np.ndarray  # Of the stored bytes.
    sides: np.ndarray  # ANY_SIDE for a novel or unrelated image.
    was_tied: np.ndarray  # Whether its beton gave it that side.
    chunks: np.ndarray  # The fingerprint of the images whose features share a file with it, in this order.

    @classmethod
    def of(cls, parts: Iterable[tuple[int, Subset]]) -> Self:
        """From each chunk, and its side. A beton without a catalog has nothing to know its images by."""
        rows = []
        for side, chunk in parts:
            catalog, count = chunk.beton.catalog, len(chunk)
            if (provenance := catalog.provenance) is not None:
                given = np.full(count, ANY_SIDE) if catalog.sides is None else catalog.sides[chunk.indices]
                identity = _hashes(provenance)[chunk.indices], provenance.checksums[chunk.indices]
                place = (
                    np.full(count, side, np.int8),
                    given != ANY_SIDE,
                    np.full(count, chunk.fingerprint.encode()),
                )
                rows.append((chunk.source_names, *identity, *place))
        if not rows:
            return cls(*(np.empty(0) for _ in fields(cls)))
        return cls(*map(np.concatenate, zip(*rows, strict=True)))

    def save(self, path: Path) -> None:
        arrays = dict(vars(self))
        arrays[STORED_CHUNKS] = arrays.pop("chunks")
        write_npz(path, arrays)

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        def from_arrays(**arrays: np.ndarray) -> "Manifest":
            return cls(**{"chunks" if name == STORED_CHUNKS else name: each for name, each in arrays.items()})

        return read_npz(path, from_arrays, "Restore it, or delete it if the run still has its data/.")

    def sides_for(self, provenance: Provenance, only_tied: bool = False) -> np.ndarray | None:
        """For a new beton. An image is known by what it shows, or else, once edited, by its name."""
        rows = np.flatnonzero((self.sides != ANY_SIDE) & (self.was_tied | (not only_tied)))
        rows = rows[np.argsort(-self.sides[rows], kind="stable")]  # Of copies, the lowest side stays.
        by_hash, by_name = (
            dict(zip(keys[rows].tolist(), self.sides[rows].tolist(), strict=True))
            for keys in (self.hashes, self.names)
        )
        sides = np.array(
            [
                by_hash.get(key, by_name.get(provenance.name(index), ANY_SIDE))
                for index, key in enumerate(_hashes(provenance).tolist())
            ],
            np.int8,
        )
        return sides if (sides != ANY_SIDE).any() else None

    def hashes_on(self, sides: Sequence[int]) -> np.ndarray:
        """As `Beton.hashes` has them."""
        return np.frombuffer(self.hashes[np.isin(self.sides, sides)].tobytes(), np.uint64)[::2]

    def stored_alike(self, subset: Subset) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each chunk's fingerprint, the rows of `subset` with the same stored pixels, and its own."""
        if (provenance := subset.beton.catalog.provenance) is None:
            return
        wanted = _keys(_hashes(provenance)[subset.indices], provenance.checksums[subset.indices])
        for fingerprint in np.unique(self.chunks):
            own = self.chunks == fingerprint
            places = {key: at for at, key in enumerate(_keys(self.hashes[own], self.checksums[own]))}
            if pairs := [(row, places[key]) for row, key in enumerate(wanted) if key in places]:
                yield fingerprint.decode(), *np.array(pairs).T


def _hashes(provenance: Provenance) -> np.ndarray:
    return provenance.content_hashes.view(f"V{HASH_BYTES}")[:, 0]


def _keys(hashes: np.ndarray, checksums: np.ndarray) -> list[tuple[bytes, int]]:
    return list(zip(hashes.tolist(), checksums.tolist(), strict=True))
