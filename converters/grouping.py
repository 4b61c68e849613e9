"""Which images of a set belong together, so that no split parts them."""

from collections.abc import Callable, Iterable

import numpy as np

from fastood.beton.catalog import Catalog
from fastood.converters.encoding import Encoded, Sample
from fastood.images.near_duplicates import as_thumbnails, group_ids_of, pairs_with
from fastood.system.terminal import note

# From thumbnails, and the positions of each class, to the pairs of near duplicates.
NearDuplicates = Callable[[np.ndarray, Iterable[np.ndarray]], np.ndarray]


class Grouping:
    def __init__(self, near_duplicates: NearDuplicates | None) -> None:
        self._near_duplicates = near_duplicates
        self._firsts: dict[str, int] = {}
        self._named: list[tuple[int, int]] = []
        self._thumbnails = bytearray()

    def add(self, index: int, sample: Sample, image: Encoded) -> None:
        self._thumbnails += image.thumbnail
        if sample.group:
            self._named.append((index, self._firsts.setdefault(sample.group, index)))

    def group_ids(self, catalog: Catalog) -> np.ndarray | None:
        """For each image, the first of its group. None where each is alone."""
        if not (self._named or self._thumbnails):
            return None
        assert catalog.originals is not None and catalog.provenance is not None
        count, classes = len(catalog.originals), (catalog.buckets[at] for at in range(len(catalog.paths)))
        copies = [pairs_with(catalog.originals)]
        if self._near_duplicates:
            copies.append(self._near_duplicates(as_thumbnails(self._thumbnails), classes))
        originals = group_ids_of(count, *copies)
        if len(repeats := np.flatnonzero(originals != np.arange(count))):
            copy, original = map(catalog.provenance.name, (repeats[0], originals[repeats[0]]))
            note(
                f"Copies and near duplicates: {len(repeats):,}, such as {copy} of {original}. "
                "No split of this file parts one from its original."
            )
        group_ids = group_ids_of(count, *copies, np.array(self._named, np.int64).reshape(-1, 2))
        return group_ids if (group_ids != np.arange(count)).any() else None
