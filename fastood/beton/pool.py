"""Several betons read as one."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from fastood.beton.catalog import UNLABELLED, Buckets, Catalog, Provenance
from fastood.beton.reader import Beton


class Pool(Beton):
    """The images of `files` end to end, without their labels. Their bytes stay in its `parts`."""

    def __init__(self, files: Sequence[Beton]) -> None:
        self._files = list(files)
        self.path = Path(" + ".join(file.path.name for file in files))  # It is only shown.
        self.version = min(files, key=lambda file: file.version or 0).version
        self.shapes = np.concatenate([file.shapes for file in files])
        self.shape = files[0].shape if len({file.shape for file in files}) == 1 else None
        self.labels = np.full(len(self.shapes), UNLABELLED)
        self.decoded_bytes = sum(file.decoded_bytes for file in files)
        self.has_jpeg = any(file.has_jpeg for file in files)
        self.catalog = Catalog(("class",), (), Buckets.of(self.labels, 0), provenance=_provenance(files))

    @property
    def parts(self) -> list[Beton]:
        return self._files

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(file.fingerprint for file in self.parts).encode()).hexdigest()

    @cached_property
    def hashes(self) -> np.ndarray:
        return np.concatenate([file.hashes for file in self.parts])

    def remembered(self, question: str, answer: Callable[[], str]) -> str:
        return self.parts[0].remembered(f"{question} in {self.fingerprint}", answer)

    def verify_once(self, part: int = 0, parts: int = 1) -> None:
        for file in self.parts:
            file.verify_once(part, parts)


def _provenance(files: Sequence[Beton]) -> Provenance | None:
    records = [file.catalog.provenance for file in files if file.catalog.provenance]
    if len(records) < len(files):
        return None
    name_lengths = np.concatenate([np.diff(record.name_offsets) for record in records])
    return Provenance(
        np.append(0, np.cumsum(name_lengths, dtype=np.int64)),
        np.concatenate([record.name_bytes for record in records]),
        np.concatenate([record.content_hashes for record in records]),
        np.concatenate([record.checksums for record in records]),
    )
