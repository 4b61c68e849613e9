"""Images that are one photograph again: brighter, mirrored, turned, resized or saved anew."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from PIL import Image

SIDE = 16
# Of one class, only so many that follow each other are compared, so that time grows as the images do.
COMPARED = 4096
# A copy lies far nearer than the usual neighbour. That one is past an image's copies, but not so far that the
# parts on one of two jigs would pass for each other's copies: a third of a class, within these ranks.
LEAST_RANK, PIXEL_RANK = 8, 32
PIXEL_RATIO, PIXEL_DISTANCE = 0.1, 0.05

# From some images' indices to their cosines with each other.
Similarities = Callable[[np.ndarray], np.ndarray]


def sketch(image: Image.Image) -> bytes:
    return image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes()


def sketch_pairs(sketches: bytes | bytearray, classes: Iterable[np.ndarray]) -> np.ndarray:
    """[pairs, 2], of the images whose sketches lie end to end."""
    squares = np.frombuffer(sketches, np.uint8).reshape(-1, SIDE, SIDE)

    def similarities(members: np.ndarray) -> np.ndarray:
        own = squares[members].astype(np.float32)
        own -= own.mean((1, 2), keepdims=True)
        own /= np.linalg.norm(own, axis=(1, 2), keepdims=True).clip(1e-6)
        flat, best = own.reshape(len(own), -1), np.zeros((len(own), len(own)), np.float32)
        for side in (own, own[:, ::-1]):
            for turns in range(4):
                np.maximum(best, flat @ np.rot90(side, turns, (1, 2)).reshape(flat.shape).T, out=best)
        return best

    return close_pairs(similarities, classes, PIXEL_RANK, PIXEL_RATIO, PIXEL_DISTANCE)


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
        leaders = leaders_of(len(members), pairs)
        # A chain through most of a class would leave nothing to compare its images with.
        is_small = np.bincount(leaders)[leaders[pairs[:, 0]]] <= len(members) / 2
        found.append(members[pairs[is_small]])
    return np.concatenate(found)


def _compared_together(classes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for members in classes:
        if len(members) > 1:
            yield from np.array_split(members, -(-len(members) // COMPARED))


def leaders_of(count: int, *pairs: np.ndarray) -> np.ndarray:
    """For each of `count` images, the first that a chain of `pairs` joins it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.concatenate(pairs).astype(np.int32).T
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    return first_alike(connected_components(graph, directed=False)[1])


def first_alike(keys: np.ndarray) -> np.ndarray:
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[which].astype(np.int64)


def pairs_with(leaders: np.ndarray) -> np.ndarray:
    return np.column_stack([np.arange(len(leaders)), leaders])
