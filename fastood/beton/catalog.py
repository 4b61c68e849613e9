"""What a beton knows of its images beyond their pixels. docs/formats.md gives the format."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from fastood.system.preparation import Preparation

UNLABELLED = -1
MAX_CLASSES = 100_000
HASH_BYTES = 16
# The sides of a split. Where two meet in one group, the lower wins, so that no test image has a trained copy.
TRAIN, VALIDATION, TEST, ANY_SIDE = range(4)

ClassPath = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Buckets:
    """The images of class `c` are `members[offsets[c]:offsets[c + 1]]`, in rising order."""

    offsets: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, classes: int) -> "Buckets":
        labelled = np.flatnonzero(labels != UNLABELLED)
        counts = np.bincount(labels[labelled], minlength=classes)
        members = labelled[np.argsort(labels[labelled], kind="stable")]
        return cls(np.concatenate([[0], np.cumsum(counts)]).astype(np.int64), members.astype(np.int64))

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    def __getitem__(self, label: int) -> np.ndarray:
        return self.members[self.offsets[label] : self.offsets[label + 1]]


@dataclass(frozen=True, eq=False)
class Provenance:
    """For each image: where it came from, a hash of what it shows, a checksum of its stored bytes."""

    name_offsets: np.ndarray
    name_bytes: np.ndarray
    content_hashes: np.ndarray
    checksums: np.ndarray

    def name(self, index: int) -> str:
        encoded = self.name_bytes[self.name_offsets[index] : self.name_offsets[index + 1]]
        return encoded.tobytes().decode(errors="surrogateescape")


@dataclass(frozen=True, eq=False)
class Catalog:
    levels: tuple[str, ...]
    paths: tuple[ClassPath, ...]  # By label: the class's node at each level, ending in its own name.
    buckets: Buckets
    preparation: Preparation = Preparation()  # noqa: RUF009 (frozen)
    jpeg_quality: int | None = None
    provenance: Provenance | None = None  # None in a beton from FFCV's own writer.
    # For each image, the first of its group: the photographs of one object, and their near duplicates.
    groups: np.ndarray | None = None
    sides: np.ndarray | None = None  # For each image, the side of a split that it must stay on.
    groups_complete: bool = False  # Whether `groups` has all near duplicates, so that no run looks for more.

    @property
    def version(self) -> int:
        """The lowest that can say all of it, so that the same images keep their fingerprint."""
        preparation = self.preparation
        if preparation.range or preparation.shape or self.groups_complete:
            return 5
        if self.sides is not None or preparation.reduced:
            return 4
        if self.groups is not None or preparation.fit == "whole":
            return 3
        return 2 if preparation.fit == "keep" or preparation.plain or preparation.shorter_side else 1

    @cached_property
    def originals(self) -> np.ndarray | None:
        """For each image, the first one with the same pixels. None where there are no hashes to tell by."""
        if self.provenance is None:
            return None
        hashes = self.provenance.content_hashes.view(np.uint64)[:, 0]
        _, firsts, which = np.unique(hashes, return_index=True, return_inverse=True)
        return firsts[which]

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(path[-1] for path in self.paths)

    @property
    def present_classes(self) -> list[str]:
        """Those that have images."""
        return [name for name, count in zip(self.classes, self.buckets.counts, strict=True) if count]

    def to_bytes(self) -> bytes:
        description = {
            "levels": self.levels,
            "paths": self.paths,
            "preparation": self.preparation.as_saved(),
            "jpeg_quality": self.jpeg_quality,
        }
        if self.groups_complete:
            description["groups_complete"] = True
        return safetensors.numpy.save(
            {
                "description": np.frombuffer(json.dumps(description).encode(), np.uint8),
                "bucket_offsets": self.buckets.offsets,
                "bucket_members": self.buckets.members,
                **vars(self.provenance),
                **({} if self.groups is None else {"groups": self.groups}),
                **({} if self.sides is None else {"sides": self.sides}),
            }
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Catalog":
        arrays = safetensors.numpy.load(content)
        description = json.loads(arrays.pop("description").tobytes())
        buckets = Buckets(arrays.pop("bucket_offsets"), arrays.pop("bucket_members"))
        return cls(
            levels=tuple(description["levels"]),
            paths=tuple(tuple(path) for path in description["paths"]),
            buckets=buckets,
            preparation=Preparation(**description["preparation"]),
            jpeg_quality=description["jpeg_quality"],
            groups=arrays.pop("groups", None),
            sides=arrays.pop("sides", None),
            groups_complete=description.get("groups_complete", False),
            provenance=Provenance(**arrays),
        )
