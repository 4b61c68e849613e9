"""Which images are set aside from training: a share of each class, drawn at random."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from fastood.beton.catalog import ANY_SIDE, TEST, TRAIN, VALIDATION
from fastood.beton.reader import Beton
from fastood.data.settings import DataSettings
from fastood.system.seeds import Stream, generator


def split_labelled(file: Beton, data: DataSettings, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks of the training, validation and test images. A class splits the same under any hold-out."""
    classes = [file.catalog.buckets[label] for label in range(len(file.catalog.classes))]
    leaders = np.arange(len(file))
    # Beside a test file, copies split as any other images do: a stored run must get its own images again.
    if data.test_fraction and file.catalog.originals is not None:
        leaders = file.catalog.originals
    choose = set_aside
    if file.catalog.groups is not None:
        leaders, choose = file.catalog.groups, set_groups_aside
    sides = _kept_sides(file.catalog.sides, classes, leaders)
    for side, share, random in (
        # Not by the run's seed, so that the runs of a study are tested on the same images.
        (TEST, data.test_fraction or 0, generator(0, Stream.TEST)),
        (VALIDATION, 0 if data.val else data.val_fraction, generator(seed, Stream.VALIDATION)),
    ):
        if not share:
            sides[sides == side] = TRAIN
        free = [members[sides[members] == ANY_SIDE] for members in classes]
        sides[choose(free, leaders, share, random)] = side
    return np.isin(sides, (TRAIN, ANY_SIDE)), sides == VALIDATION, sides == TEST


def _kept_sides(given: np.ndarray | None, classes: Sequence[np.ndarray], leaders: np.ndarray) -> np.ndarray:
    """A new image joins its group. A class whose training images are all gone is split anew."""
    by_leader = np.full(len(leaders), ANY_SIDE, np.int8)
    if given is not None:
        np.minimum.at(by_leader, leaders, given)
        for members in classes:
            if np.isin(by_leader[leaders[members]], (VALIDATION, TEST)).all():
                by_leader[leaders[members]] = ANY_SIDE
    return by_leader[leaders]


def split_outliers(file: Beton, data: DataSettings, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the outliers to train on, and of the reserved ones."""
    every = np.arange(len(file))
    reserved = set_aside([every], every, data.outlier_val_fraction, generator(seed, Stream.RESERVE))
    return ~reserved, reserved


def set_aside(
    classes: Sequence[np.ndarray], leaders: np.ndarray, share: float, random: np.random.Generator
) -> np.ndarray:
    """A mask of a file's images: `share` of each class's leaders, but never all, and whoever follows them.

    `classes` holds indices. `leaders[i]` is the image whose side image `i` takes; a leader follows itself.
    """
    keys, aside = random.random(len(leaders)), np.zeros(len(leaders), bool)
    for members in classes:
        if len(leading := members[leaders[members] == members]):
            count = min(int(share * len(leading) + 0.5), len(leading) - 1)
            aside[leading[np.argsort(keys[leading], kind="stable")[:count]]] = True
    return aside[leaders]


def set_groups_aside(
    classes: Sequence[np.ndarray], leaders: np.ndarray, share: float, random: np.random.Generator
) -> np.ndarray:
    """As `set_aside`, for groups of any size that may span classes. A class keeps most of its images."""
    keys, aside = random.random(len(leaders)), np.zeros(len(leaders), bool)
    groups: dict[int, Counter[int]] = defaultdict(Counter)
    for label, members in enumerate(classes):
        for leader in leaders[members].tolist():
            groups[leader][label] += 1
    wanted, taken = [int(share * len(members) + 0.5) for members in classes], [0] * len(classes)
    for leader in sorted(groups, key=keys.__getitem__):
        own = groups[leader].items()
        is_first = any(wanted[at] and not taken[at] for at, _ in own)
        gain = sum(abs(wanted[at] - taken[at]) - abs(wanted[at] - taken[at] - count) for at, count in own)
        spares = all(
            taken[at] + count <= min(max(wanted[at], len(classes[at]) / 2), len(classes[at]) - 1)
            for at, count in own
        )
        if (is_first or gain > 0) and spares:
            aside[leader] = True
            for at, count in own:
                taken[at] += count
    return aside[leaders]
