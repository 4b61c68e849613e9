"""Which images are set aside from training: a share of each class, drawn at random."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from fastood.beton.catalog import ANY_SIDE, TEST, TRAIN, VALIDATION
from fastood.beton.reader import Beton
from fastood.data.assignment import Seen
from fastood.data.settings import DataSettings
from fastood.system.seeds import Stream, generator


def split_labelled(
    file: Beton, group_ids: np.ndarray, data: DataSettings, seed: int, seen: Seen
) -> np.ndarray:
    """The split of each image. A class splits the same under any hold-out.

    `group_ids` has each image's group. One that the weights have `seen` stays in training.
    """
    classes = classes_of(file)
    choose = set_aside if file.catalog.groups is None else set_groups_aside
    sides = _kept_sides(file.catalog.sides, classes, group_ids)
    is_seen = _with_their_groups(np.isin(file.hashes, seen.hashes), group_ids) | seen.unlisted
    sides[is_seen & (sides != ANY_SIDE)] = TRAIN
    for side, share, random in (
        # Not by the run's seed, so that the runs of a study are tested on the same images.
        (TEST, data.test_fraction or 0, generator(0, Stream.TEST)),
        (VALIDATION, 0 if data.val else data.val_fraction, generator(seed, Stream.VALIDATION)),
    ):
        if not share:
            sides[sides == side] = TRAIN
        free = [members[sides[members] == ANY_SIDE] for members in classes]
        sides[choose(free, group_ids, share, random, is_seen)] = side
    sides[sides == ANY_SIDE] = TRAIN
    return sides


def split_outliers(
    file: Beton, group_ids: np.ndarray, data: DataSettings, seed: int, seen: Seen
) -> np.ndarray:
    """A mask of the outliers that are reserved."""
    is_seen = _with_their_groups(np.isin(file.hashes, seen.hashes), group_ids)
    random = generator(seed, Stream.RESERVE)
    return set_aside([np.arange(len(file))], group_ids, data.outlier_val_fraction, random, is_seen)


def classes_of(file: Beton) -> list[np.ndarray]:
    return [file.catalog.buckets[label] for label in range(len(file.catalog.classes))]


def _with_their_groups(mask: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    return np.isin(group_ids, group_ids[mask])


def _kept_sides(given: np.ndarray | None, classes: Sequence[np.ndarray], group_ids: np.ndarray) -> np.ndarray:
    """A new image joins its group. A class whose training images are all gone is split anew."""
    by_group = np.full(len(group_ids), ANY_SIDE, np.int8)
    if given is not None:
        np.minimum.at(by_group, group_ids, given)
        for members in classes:
            if np.isin(by_group[group_ids[members]], (VALIDATION, TEST)).all():
                by_group[group_ids[members]] = ANY_SIDE
    return by_group[group_ids]


def set_aside(
    classes: Sequence[np.ndarray],
    group_ids: np.ndarray,
    share: float,
    random: np.random.Generator,
    barred: np.ndarray | None = None,
) -> np.ndarray:
    """A mask of a file's images: `share` of each class's groups, but never all of them.

    `classes` holds indices. A group's id is the index of its first image, and it counts for that one's class.
    No group is taken whose first image the mask `barred` has.
    """
    keys, aside = random.random(len(group_ids)), np.zeros(len(group_ids), bool)
    for members in classes:
        if len(firsts := members[group_ids[members] == members]):
            count = min(int(share * len(firsts) + 0.5), len(firsts) - 1)
            if barred is not None:
                firsts = firsts[~barred[firsts]]
            aside[firsts[np.argsort(keys[firsts], kind="stable")[:count]]] = True
    return aside[group_ids]


def set_groups_aside(
    classes: Sequence[np.ndarray],
    group_ids: np.ndarray,
    share: float,
    random: np.random.Generator,
    barred: np.ndarray | None = None,
) -> np.ndarray:
    """As `set_aside`, for groups of any size that may span classes. A class keeps most of its images."""
    keys, aside = random.random(len(group_ids)), np.zeros(len(group_ids), bool)
    groups: dict[int, Counter[int]] = defaultdict(Counter)
    for label, members in enumerate(classes):
        for group_id in group_ids[members].tolist():
            groups[group_id][label] += 1
    wanted, taken = [int(share * len(members) + 0.5) for members in classes], [0] * len(classes)
    for group_id in sorted(groups, key=keys.__getitem__):
        if barred is not None and barred[group_id]:
            continue
        own = groups[group_id].items()
        is_first = any(wanted[at] and not taken[at] for at, _ in own)
        gain = sum(abs(wanted[at] - taken[at]) - abs(wanted[at] - taken[at] - count) for at, count in own)
        spares = all(
            taken[at] + count <= min(max(wanted[at], len(classes[at]) / 2), len(classes[at]) - 1)
            for at, count in own
        )
        if (is_first or gain > 0) and spares:
            aside[group_id] = True
            for at, count in own:
                taken[at] += count
    return aside[group_ids]
