"""Groups of fresh images that resemble each other, score low, and have too few known images among them.

This is a permutation test with Kulldorff's scan statistic. Known and fresh images are pooled, and
neighbourhoods are drawn without regard to which is which. If nothing is new, the labels "known" and "fresh"
may be permuted, as the mix of classes allows. The best neighbourhood of each permutation says how good a real
one must be, however many were tried.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.special import ndtri, rel_entr
from scipy.stats import rankdata
from sklearn.cluster import KMeans

from fastood.runs.image_features import ImageFeatures, Standardiser, unit_rows
from fastood.system.seeds import Stream, generator

FALSE_ALARMS = 0.01  # Images are not quite interchangeable, so somewhat more come.
PERMUTATIONS = 999
PORTION = 1024  # Fresh images in one pool, so that time grows as they do.
SMALLEST, MOST_GROUPS = 6, 12
SEED_SHARE, LEAST_SEEDS = 0.12, 16  # Neighbourhoods grow from the lowest scores.
CORE, MOVES = 20, 4  # Each moves to the middle of its nearest images.
SCORE_WEIGHT = 0.5  # Beside similarity, both in standard deviations.
RIDGE = 1 / 600  # For each image of the pool.
MIX_PRIOR = 10  # Images by which each class's share is drawn towards the usual one.
STRAY_COST = 10  # A group ends where about one in this many of its further images would be of a known class.
SAME_KIND, OTHER_KIND = 0.6, 0.2  # Cosines, as seen from the middle of the known images.
FAR = 0.25  # Below the lowest known score, as a share of its distance from the median.


class Group(NamedTuple):
    rows: np.ndarray  # Of the fresh images, the most typical first.
    p_value: float | None  # The share of the permutations with as good a group. None for a far group.


def new_kinds(known: ImageFeatures, fresh: ImageFeatures) -> list[Group]:
    """The likeliest first."""
    random, points = generator(0, Stream.SCAN), Standardiser(known.features)(fresh.features)
    first, *others = np.array_split(random.permutation(len(fresh)), math.ceil(len(fresh) / PORTION))
    groups = list(_in_portion(known, fresh, first, random))
    # The first portion decides, and the others can only add to its groups.
    for portion in others if groups else ():
        for more in _in_portion(known, fresh, portion, random):
            _join(groups, more.rows, points)
    for rows in _far_groups(known, fresh, points, groups):
        if not _join(groups, rows, points):
            groups.append(Group(rows, None))
    return [Group(rows, group.p_value) for group in groups for rows in _kinds_within(group.rows, points)]


def _in_portion(
    known: ImageFeatures, fresh: ImageFeatures, rows: np.ndarray, random: np.random.Generator
) -> Iterator[Group]:
    group_ids = rows[fresh[rows].originals()]  # A burst of one odd part is no new kind.
    left = np.unique(group_ids)
    for _ in range(MOST_GROUPS):
        if len(left) < SMALLEST or (best := _best_group(known, fresh[left], random)) is None:
            return
        if len(best.rows) >= SMALLEST:  # The others in its neighbourhood were known images.
            yield best._replace(rows=np.concatenate([rows[group_ids == each] for each in left[best.rows]]))
        left = np.delete(left, best.rows)


def _best_group(known: ImageFeatures, fresh: ImageFeatures, random: np.random.Generator) -> Group | None:
    pool = ImageFeatures.joined([known, fresh])
    is_fresh = np.arange(len(pool)) >= len(known)
    odds, orders = _odds_of_being_fresh(pool, is_fresh), _neighbourhoods(pool)
    draws = random.logistic(np.log(odds), size=(PERMUTATIONS, len(pool)))
    marks = np.vstack([is_fresh, _indicator(np.argsort(-draws)[:, : len(fresh)], len(pool))]).T
    sizes = np.unique(np.geomspace(SMALLEST, len(fresh), 12).round().astype(int))
    # [sizes, neighbourhoods, 1 + permutations]
    surprise = np.stack([_surprise(orders[:, :size], marks, odds / (1 + odds)) for size in sizes])
    best = surprise.max((0, 1))
    if (chance := float(np.mean(best >= best[0]))) > FALSE_ALARMS:
        return None
    which, seed = np.unravel_index(surprise[..., 0].argmax(), surprise.shape[:2])
    order = orders[seed, : 2 * sizes[which]]
    # Each known image that is met stands for `odds` fresh ones of its class.
    gains = np.where(is_fresh[order], 1, -STRAY_COST * np.median(odds[order])).cumsum()
    least = max(SMALLEST, sizes[which] // 2)
    members = order[: least + gains[least - 1 :].argmax()]
    return Group(members[is_fresh[members]] - len(known), chance)


def _odds_of_being_fresh(pool: ImageFeatures, is_fresh: np.ndarray) -> np.ndarray:
    """By the classes alone, whose mix in the folder is found as by Saerens et al.

    A doubtful image counts for each class that it may be of. By the likeliest alone, the misread images of a
    class that has become common would pass for a new kind.
    """

    def totals(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shares = weights[rows] / weights[rows].sum(1, keepdims=True)
        return np.bincount(pool.classes[rows].ravel(), shares.ravel(), pool.classes.max() + 1)

    usual, known = is_fresh.sum() / (~is_fresh).sum(), totals(~is_fresh, pool.probabilities)
    ratios = np.full(len(known), usual)
    for _ in range(20):
        fresh = totals(is_fresh, pool.probabilities * ratios[pool.classes])
        ratios = (fresh + MIX_PRIOR * usual) / (known + MIX_PRIOR)
    return (pool.probabilities * ratios[pool.classes]).sum(1)


def _neighbourhoods(pool: ImageFeatures) -> np.ndarray:
    """[seeds, images]: the pool in the order in which each takes it in."""
    points = Standardiser(pool.features)(pool.features).astype(np.float64)
    gram = points @ points.T
    # Whitened, or the few directions in which the known classes differ would decide what is similar.
    gram = solve(gram + RIDGE * len(pool) * np.eye(len(pool)), gram, assume_a="pos").astype(np.float32)
    lengths = np.sqrt(gram.diagonal().clip(1e-12))
    similarity = gram / lengths / lengths[:, None]
    np.fill_diagonal(similarity, -1)
    np.fill_diagonal(similarity, similarity.max(1))  # Or a member would be held by its likeness to itself.
    oddness = -ndtri(rankdata(pool.scores[:, 0]) / (len(pool) + 1)).astype(np.float32)

    def ordered(likeness: np.ndarray) -> np.ndarray:
        return np.argsort(-likeness / likeness.std(1, keepdims=True).clip(1e-12) - SCORE_WEIGHT * oddness)

    orders = ordered(similarity[np.argsort(-oddness)[: max(LEAST_SEEDS, math.ceil(SEED_SHARE * len(pool)))]])
    for _ in range(MOVES):
        orders = ordered(_indicator(orders[:, :CORE], len(pool)) @ similarity)
    return orders


def _indicator(members: np.ndarray, count: int) -> np.ndarray:
    matrix = np.zeros((len(members), count), np.float32)
    np.put_along_axis(matrix, members, 1, axis=1)
    return matrix


def _surprise(members: np.ndarray, marks: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The log likelihood ratio of so many marks among each row of `members`, for each column of `marks`."""
    usual, size = expected[members].mean(1, keepdims=True), members.shape[1]
    share = np.maximum(_indicator(members, len(marks)) @ marks / np.float64(size), usual)
    return size * (rel_entr(share, usual) + rel_entr(1 - share, 1 - usual))


def _far_groups(
    known: ImageFeatures, fresh: ImageFeatures, points: np.ndarray, groups: list[Group]
) -> Iterator[np.ndarray]:
    """Far below every known score. The test cannot find a kind that is rarer than a few in len(known)."""
    lowest, middle = np.quantile(known.scores[:, 0], [0, 0.5])
    is_far = fresh.scores[:, 0] < lowest - FAR * (middle - lowest)
    for group in groups:
        is_far[group.rows] = False
    while len(far := np.flatnonzero(is_far)) >= SMALLEST:
        tried = points[far[:: math.ceil(len(far) / PORTION)]]
        is_alike = tried @ tried.T > SAME_KIND
        likeness = points[far] @ unit_rows(tried[is_alike[is_alike.sum(1).argmax()]].mean(0))
        rows = far[np.argsort(-likeness)[: np.count_nonzero(likeness > SAME_KIND)]]
        if len(rows) < SMALLEST:
            return
        is_far[rows] = False
        if len(np.unique(fresh[rows[:PORTION]].originals())) >= SMALLEST:
            yield rows


def _kinds_within(rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    """Low scores can draw two kinds into one neighbourhood. The larger comes first."""
    if len(rows) < 2 * SMALLEST or len(np.unique(points[rows, 0])) < 2:
        return [rows]
    halves = KMeans(2, n_init=4, random_state=0).fit(points[rows])
    one, other = unit_rows(halves.cluster_centers_)
    parts = sorted((rows[halves.labels_ == half] for half in (0, 1)), key=len, reverse=True)
    if len(parts[1]) < SMALLEST or one @ other > OTHER_KIND:
        return [rows]
    return [kind for part in parts for kind in _kinds_within(part, points)]


def _join(groups: list[Group], rows: np.ndarray, points: np.ndarray) -> bool:
    """Adds `rows` to the group of their kind, if there is one."""
    middle = unit_rows(points[rows].mean(0))
    cosines = [middle @ unit_rows(points[group.rows].mean(0)) for group in groups]
    if max(cosines, default=0) <= SAME_KIND:
        return False
    at = int(np.argmax(cosines))
    groups[at] = groups[at]._replace(rows=np.concatenate([groups[at].rows, rows]))
    return True
