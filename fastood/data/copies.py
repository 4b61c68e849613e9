"""Which images of a run's betons are copies or near duplicates. docs/splits.md has the rules."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastood.beton.catalog import UNLABELLED
from fastood.beton.reader import Beton
from fastood.data.setting_aside import classes_of
from fastood.data.subset import Subset
from fastood.data.thumbnails import stored_thumbnails
from fastood.images.near_duplicates import (
    GAP_RATIO,
    first_alike,
    group_ids_of,
    near_pairs,
    pairs_with,
    pairs_within,
)

# A novel image that merely looks known is the hardest to detect, so leaving it out would flatter a score.
NOVEL_RATIO = 0.12
RULE = 1  # Of the search. What an earlier one left in the user's cache is then passed over.

# Runs some work and gives its result. In a job, one process does the work for all.
Once = Callable[[Callable[[], Any]], Any]


class Copies:
    """`found` has what earlier searches gave, by a name of their files. It grows, and a run stores it."""

    def __init__(self, found: dict[str, np.ndarray], once: Once) -> None:
        self.found, self._once = found, once
        self._thumbnails: dict[Beton, np.ndarray] = {}

    def groups(self, file: Beton) -> np.ndarray:
        """For each image, the first of its group: one object's photographs and their near duplicates."""
        recorded = recorded_groups(file)
        if file.catalog.groups_complete:
            return recorded
        near = self._pairs("within", [file], partial(self._within, file))
        return group_ids_of(len(file), near, pairs_with(recorded)) if len(near) else recorded

    def has_near_duplicate(self, images: Subset, others: Subset, in_own_class: bool) -> np.ndarray:
        """A mask of `images`. Both are of different files."""
        files = [images.beton, others.beton]
        kind, search = ("class", self._by_class) if in_own_class else ("any", self._among_all)
        pairs = self._pairs(kind, files, partial(search, *files))
        return np.isin(images.indices, pairs[np.isin(pairs[:, 1], others.indices), 0])

    def forget_pixels(self) -> None:
        self._thumbnails.clear()

    def _pairs(self, kind: str, files: list[Beton], search: Callable[[], np.ndarray]) -> np.ndarray:
        name = "-".join([kind, *(file.fingerprint[:16] for file in files)])

        def remembered() -> np.ndarray:
            largest = max(files, key=lambda file: sum(len(part.content) for part in file.parts))
            text = largest.remembered(f"copies {RULE} {name}", lambda: json.dumps(search().tolist()))
            return np.array(json.loads(text), np.int64).reshape(-1, 2)

        if name not in self.found:
            self.found[name] = self._once(remembered)
        return self.found[name]

    def _within(self, file: Beton) -> np.ndarray:
        unlabelled = np.flatnonzero(file.labels == UNLABELLED)
        return pairs_within(self._thumbnails_of(file), [*classes_of(file), unlabelled])

    def _by_class(self, file: Beton, reference: Beton) -> np.ndarray:
        ours, theirs = self._thumbnails_of(file), self._thumbnails_of(reference)
        labels = {name: label for label, name in enumerate(reference.catalog.classes)}
        found = [np.empty((0, 2), np.int64)]
        for label, name in enumerate(file.catalog.classes):
            if name in labels:
                rows, columns = file.catalog.buckets[label], reference.catalog.buckets[labels[name]]
                pairs = near_pairs(ours[rows], theirs[columns], GAP_RATIO)
                found.append(np.column_stack([rows[pairs[:, 0]], columns[pairs[:, 1]]]))
        return np.concatenate(found)

    def _among_all(self, file: Beton, reference: Beton) -> np.ndarray:
        return near_pairs(self._thumbnails_of(file), self._thumbnails_of(reference), NOVEL_RATIO)

    def _thumbnails_of(self, file: Beton) -> np.ndarray:
        if file not in self._thumbnails:
            self._thumbnails[file] = stored_thumbnails(file)
        return self._thumbnails[file]


def recorded_groups(file: Beton) -> np.ndarray:
    """For each image, the first of the exact copies and the named group that the file itself tells of."""
    if len(file.parts) > 1:
        firsts = np.cumsum([0, *map(len, file.parts[:-1])])
        within = [recorded_groups(part) + first for part, first in zip(file.parts, firsts, strict=True)]
        return group_ids_of(
            len(file), pairs_with(np.concatenate(within)), pairs_with(first_alike(file.hashes))
        )
    return first_alike(file.hashes) if file.catalog.groups is None else file.catalog.groups
