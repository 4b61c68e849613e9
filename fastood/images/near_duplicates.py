"""Images that are one photograph again: brighter, mirrored, turned, resized or saved anew."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
from PIL import Image

SIDE = 16
# `close_pairs` compares only so many of one class that follow each other, so that its time stays in bounds.
COMPARED = 4096
# A copy lies far nearer than the usual neighbour. That one is past an image's copies, but not so far that the
# parts on one of two jigs would pass for each other's copies: a third of a class, within these ranks.
LEAST_RANK, MOST_RANK = 8, 32

# A copy's detail lies within DETAIL_DISTANCE, and under GAP_RATIO of the distance GAP_STEP ranks on.
DETAIL_DISTANCE, GAP_RATIO, GAP_STEP = 0.3, 0.3, 4
# A large set is cut into leaves of similar images, in several ways, so that time grows as the images do.
LEAF, TREES = 256, 3
FREQUENCIES = 6  # A side, of those that the cuts go by.
CHUNK = 8192  # Thumbnails that are widened to floats at a time.

# From some images' indices to their cosines with each other.
Similarities = Callable[[np.ndarray], np.ndarray]


def thumbnail(image: Image.Image) -> bytes:
    return image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes()


def as_thumbnails(content: bytes | bytearray) -> np.ndarray:
    """uint8 [N, SIDE, SIDE], of thumbnails that lie end to end."""
    return np.frombuffer(content, np.uint8).reshape(-1, SIDE, SIDE)


def near_pairs(queries: np.ndarray, references: np.ndarray, ratio: float = GAP_RATIO) -> np.ndarray:
    """[pairs, 2]: the position of a query, and that of a reference which is its near duplicate.

    Both are thumbnails, uint8 [N, SIDE, SIDE], and may be the same ones.
    """
    found = [np.empty((0, 2), np.int64)]
    if len(queries) and len(references):
        for rows, columns in _leaves(queries, references):
            pairs = _before_a_gap(_detail_distances(queries[rows], references[columns]), ratio)
            found.append(np.column_stack([rows[pairs[:, 0]], columns[pairs[:, 1]]]))
    return np.unique(np.concatenate(found), axis=0)


def pairs_within(thumbnails: np.ndarray, classes: Iterable[np.ndarray]) -> np.ndarray:
    """[pairs, 2], of the images of one class that are each other's near duplicates."""
    found = [np.empty((0, 2), np.int64)]
    for members in classes:
        own = thumbnails[members]
        pairs, counts = np.unique(np.sort(near_pairs(own, own)), axis=0, return_counts=True)
        found.append(members[pairs[counts == 2]])
    return np.concatenate(found)


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """Each pixel less the mean around it. The root lets faint detail count, so a burnt-out copy matches."""
    greys = thumbnails.astype(np.float32)
    box = _box_filter()
    detail = (9 * greys - box @ greys @ box.T).reshape(len(greys), -1)
    detail = np.copysign(np.sqrt(np.abs(detail)), detail)
    detail -= detail.mean(1, keepdims=True)
    detail /= np.linalg.norm(detail, axis=1, keepdims=True).clip(1e-6)
    return detail.reshape(thumbnails.shape)


@cache
def _box_filter() -> np.ndarray:
    """Sums three neighbours, and repeats the edge."""
    box = np.tri(SIDE, k=1, dtype=np.float32) - np.tri(SIDE, k=-2, dtype=np.float32)
    box[0, 0] = box[-1, -1] = 2
    return box


def _detail_distances(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Cosine distances [queries, references], in the best of the eight mirrorings and turns."""
    own, others = _detail(queries), _detail(references).reshape(len(references), -1)
    best = np.zeros((len(own), len(others)), np.float32)
    for side in (own, own[:, ::-1]):
        for turns in range(4):
            np.maximum(best, np.rot90(side, turns, (1, 2)).reshape(len(own), -1) @ others.T, out=best)
    return (1 - best).clip(1e-4)  # Below that, rounding would make gaps of its own.


def _before_a_gap(distances: np.ndarray, ratio: float) -> np.ndarray:
    """Parts on a jig are all near each other. Copies are near, and the next images are far."""
    count = distances.shape[1]
    last = min(max(LEAST_RANK, count // 3), MOST_RANK, count - 1)
    nearest = np.sort(distances)[:, : last + 1]
    behind = nearest[:, np.minimum(np.arange(last + 1) + GAP_STEP, last)]
    is_copy = (nearest < ratio * behind) & (nearest < DETAIL_DISTANCE)
    reach = np.where(is_copy, nearest, 0).max(1, keepdims=True)
    return np.argwhere(distances <= reach)


def _leaves(queries: np.ndarray, references: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The positions of some queries, and of the references to compare them with: random projection trees."""
    everything = np.arange(len(queries)), np.arange(len(references))
    if len(references) <= TREES * LEAF:
        for start in range(0, len(queries), CHUNK):
            yield everything[0][start : start + CHUNK], everything[1]
        return
    points = _spectra(references)
    query_points = points if queries is references else _spectra(queries)
    random, pending = np.random.default_rng(0), [everything] * TREES
    while pending:
        rows, columns = pending.pop()
        if not len(rows):
            continue
        if len(columns) <= LEAF:
            yield rows, columns
            continue
        one, other = points[random.choice(columns, 2, replace=False)]
        places = points[columns] @ (one - other)
        order, half = np.argsort(places, kind="stable"), len(columns) // 2
        is_low = query_points[rows] @ (one - other) <= places[order[half - 1 : half + 1]].mean()
        pending += [(rows[is_low], columns[order[:half]]), (rows[~is_low], columns[order[half:]])]


def _spectra(thumbnails: np.ndarray) -> np.ndarray:
    """The strengths of the detail's low frequencies, which no mirroring or turn changes."""
    waves = np.cos(np.pi / SIDE * np.outer(np.arange(FREQUENCIES), np.arange(SIDE) + 0.5)).astype(np.float32)
    parts = []
    for start in range(0, len(thumbnails), CHUNK):
        strengths = np.abs(waves @ _detail(thumbnails[start : start + CHUNK]) @ waves.T)
        turned = strengths.transpose(0, 2, 1)
        parts.append(np.tril(strengths + turned) + np.triu(np.abs(strengths - turned), 1))
    return np.concatenate(parts).reshape(len(thumbnails), -1)


def close_pairs(
    similarities: Similarities, classes: Iterable[np.ndarray], most_rank: int, ratio: float, most: float
) -> np.ndarray:
    """Those whose cosine distance is under `most`, and under `ratio` times both images' usual one."""
    found = [np.empty((0, 2), np.int64)]
    for members in _compared_together(classes):
        distances = 1 - similarities(members)
        rank = min(max(LEAST_RANK, len(members) // 3), most_rank, len(members) - 1)
        reach = np.minimum(ratio * np.partition(distances, rank)[:, rank], most)
        pairs = np.argwhere(np.triu((distances < reach) & (distances < reach[:, None]), 1))
        group_ids = group_ids_of(len(members), pairs)
        # A chain through most of a class would leave nothing to compare its images with.
        is_small = np.bincount(group_ids)[group_ids[pairs[:, 0]]] <= len(members) / 2
        found.append(members[pairs[is_small]])
    return np.concatenate(found)


def _compared_together(classes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for members in classes:
        if len(members) > 1:
            yield from np.array_split(members, math.ceil(len(members) / COMPARED))


def group_ids_of(count: int, *pairs: np.ndarray) -> np.ndarray:
    """For each of `count` images, the first that a chain of `pairs` joins it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.concatenate(pairs).astype(np.int32).T
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    return first_alike(connected_components(graph, directed=False)[1])


def first_alike(keys: np.ndarray) -> np.ndarray:
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[which].astype(np.int64)


def pairs_with(group_ids: np.ndarray) -> np.ndarray:
    return np.column_stack([np.arange(len(group_ids)), group_ids])
