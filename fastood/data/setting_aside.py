"""Shares of a class, drawn at random."""

import numpy as np

from fastood.beton.reader import Beton


def set_aside(members: np.ndarray, keys: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The members to keep, at least one, and the `share` of them with the lowest keys."""
    count = min(int(share * len(members) + 0.5), len(members) - 1)
    ranked = members[np.argsort(keys[members], kind="stable")]
    return ranked[count:], ranked[:count]


def set_aside_with_copies(beton: Beton, among: np.ndarray, keys: np.ndarray, share: float) -> np.ndarray:
    """A mask of `share` of each class's distinct images `among` these, and of all their copies."""
    if (originals := beton.catalog.originals) is None:
        originals = np.arange(len(beton))
    aside = np.zeros(len(beton), bool)
    for label in range(len(beton.catalog.classes)):
        members = beton.catalog.buckets[label]
        if len(members := members[among[members] & (originals[members] == members)]):
            aside[set_aside(members, keys, share)[1]] = True
    return aside[originals]
