"""Images that are one photograph again: brighter, mirrored, turned, resized or saved anew."""

import math
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from PIL import Image

SIDE = 16
# Where every pair is compared, it is among so many images that follow each other, to keep the time in bounds.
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


def detail(thumbnails: np.ndarray) -> np.ndarray:
    """Each pixel less the mean around it. The root lets faint detail count, so a burnt-out copy matches."""
    greys = thumbnails.astype(np.float32)
    box = _box_filter()
    values = (9 * greys - box @ greys @ box.T).reshape(len(greys), -1)
    values = np.copysign(np.sqrt(np.abs(values)), values)
    values -= values.mean(1, keepdims=True)
    values /= np.linalg.norm(values, axis=1, keepdims=True).clip(1e-6)
    return values.reshape(thumbnails.shape)


@cache
def _box_filter() -> np.ndarray:
    """Sums three neighbours, and repeats the edge."""
    box = np.tri(SIDE, k=1, dtype=np.float32) - np.tri(SIDE, k=-2, dtype=np.float32)
    box[0, 0] = box[-1, -1] = 2
    return box


def orientations(images: np.ndarray) -> Iterator[np.ndarray]:
    """The eight mirrorings and turns of square images [N, H, W]."""
    for side in (images, images[:, ::-1]):
        for turns in range(4):
            yield np.rot90(side, turns, (1, 2))


def best_cosines(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """[queries, references], of square images of length 1, in the orientation that fits best."""
    best = np.zeros((len(queries), len(references)), np.float32)
    for turned in orientations(queries):
        np.maximum(
            best, turned.reshape(len(queries), -1) @ references.reshape(len(references), -1).T, out=best
        )
    return best


def _detail_distances(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    distances = 1 - best_cosines(detail(queries), detail(references))
    return distances.clip(1e-4)  # Below that, rounding would make gaps of its own.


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
        strengths = np.abs(waves @ detail(thumbnails[start : start + CHUNK]) @ waves.T)
        turned = strengths.transpose(0, 2, 1)
        parts.append(np.tril(strengths + turned) + np.triu(np.abs(strengths - turned), 1))
    return np.concatenate(parts).reshape(len(thumbnails), -1)


def in_small_groups(pairs: np.ndarray, count: int, most: float) -> np.ndarray:
    """Those of the pairs among `count` images that no chain joins to more than `most` images."""
    group_ids = group_ids_of(count, pairs)
    return pairs[np.bincount(group_ids)[group_ids[pairs[:, 0]]] <= most]


def compared_together(classes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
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
