"""Which images of a set belong together, so that no split parts them."""

from collections.abc import Callable, Iterable

import numpy as np

from fastood.beton.catalog import Catalog
from fastood.converters.encoding import Encoded, Sample
from fastood.images.near_copies import as_sketches, leaders_of, pairs_with
from fastood.system.terminal import note

# From sketches, and the positions of each class, to the pairs of near copies.
NearCopies = Callable[[np.ndarray, Iterable[np.ndarray]], np.ndarray]


class Grouping:
    def __init__(self, near_copies: NearCopies | None) -> None:
        self._near_copies = near_copies
        self._firsts: dict[str, int] = {}
        self._named: list[tuple[int, int]] = []
        self._sketches = bytearray()

    def add(self, index: int, sample: Sample, image: Encoded) -> None:
        self._sketches += image.sketch
        if sample.group:
            self._named.append((index, self._firsts.setdefault(sample.group, index)))

    def leaders(self, catalog: Catalog) -> np.ndarray | None:
        """For each image, the first of its group. None where each is alone."""
        if not (self._named or self._sketches):
            return None
        assert catalog.originals is not None and catalog.provenance is not None
        count, classes = len(catalog.originals), (catalog.buckets[at] for at in range(len(catalog.paths)))
        copies = [pairs_with(catalog.originals)]
        if self._near_copies:
            copies.append(self._near_copies(as_sketches(self._sketches), classes))
        originals = leaders_of(count, *copies)
        if len(repeats := np.flatnonzero(originals != np.arange(count))):
            copy, original = map(catalog.provenance.name, (repeats[0], originals[repeats[0]]))
            note(
                f"Copies and near copies: {len(repeats):,}, such as {copy} of {original}. "
                "No split of this file parts one from its original."
            )
        leaders = leaders_of(count, *copies, np.array(self._named, np.int64).reshape(-1, 2))
        return leaders if (leaders != np.arange(count)).any() else None
