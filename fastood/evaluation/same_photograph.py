"""Which images are one photograph again, and which are only alike, as good parts are.

Features and thumbnails propose pairs. Phase correlation (Kuglin and Hines) then asks whether two images share
their fine grain at some offset, which two photographs of similar things do not.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import fft

from fastood.data.subset import Subset
from fastood.data.thumbnails import shrunk, stored_thumbnails
from fastood.images.near_duplicates import (
    LEAST_RANK,
    MOST_RANK,
    SIDE,
    compared_together,
    detail,
    in_small_groups,
    orientations,
    pairs_within,
)
from fastood.runs.image_features import Standardiser
from fastood.system.host import own_cores

FINE_SIDE = 64
HIGHEST_FREQUENCY = 0.35  # In cycles a pixel. Resizing and JPEG compression change those above it.
USUAL_RANK = 16  # The neighbour of this rank is taken to be another photograph.
# As shares of the distance in features to that neighbour: a pair to examine, and one that needs no proof.
CANDIDATE, CLOSE = 0.85, 0.5
# The grain must correlate by so much more than with that neighbour. A fixed background leaves no room for
# that, and then it must go this share of the way from there to 1.
LEAD, LEAD_SHARE = 0.3, 0.85
# Parts on a jig have thumbnails that are aligned. A copy's grain then matches nearly as well as those do.
ALIGNED, GRAIN_SHARE = 0.7, 0.8
CROPPED_SHARE = 1 / 3  # A tool crops most of a set. Fewer close images are more likely just alike.
USUAL_PAIRS, BLOCK = 16, 32


def same_photograph_pairs(images: Subset, features: np.ndarray) -> np.ndarray:
    """[pairs, 2]: positions in `images` of copies, crops and slight turns, within each class."""
    greys = stored_thumbnails(images.beton, FINE_SIDE)[images.indices]
    points, labels = Standardiser(features)(features), images.beton.labels[images.indices]
    found = [np.empty((0, 2), np.int64)]
    for members in compared_together(np.flatnonzero(labels == label) for label in np.unique(labels)):
        found.append(members[pairs_of_one_class(greys[members], points[members])])
    return np.concatenate(found)


def pairs_of_one_class(greys: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`greys` are uint8 [N, FINE_SIDE, FINE_SIDE], and `points` are features of length 1."""
    count, everyone = len(greys), np.arange(len(greys))
    thumbnails = shrunk(greys, SIDE)
    distances = (1 - points @ points.T).clip(1e-9)
    rank = min(max(LEAST_RANK, count // 3), USUAL_RANK, count - 1)
    usual_pairs = np.column_stack([everyone, np.argpartition(distances, rank)[:, rank]])
    usual = distances[tuple(usual_pairs.T)]
    ratios = distances / np.minimum(usual, usual[:, None])
    candidates = np.argwhere(np.triu(ratios < CANDIDATE, 1))
    pairs = np.unique(np.concatenate([candidates, pairs_within(thumbnails, [everyone])]), axis=0)
    if not len(pairs):
        return pairs

    first, second = detail(thumbnails)[pairs.T]
    alignment = np.max([(first * turned).sum((1, 2)) for turned in orientations(second)], axis=0)
    usual_grain = np.median(_grain_correlations(greys, usual_pairs[:: max(1, count // USUAL_PAIRS)]))
    needed = np.maximum(usual_grain + min(LEAD, LEAD_SHARE * (1 - usual_grain)), GRAIN_SHARE * alignment)
    # A long chain is of parts that differ little from one to the next.
    proven = in_small_groups(
        pairs[_grain_correlations(greys, pairs) > needed], count, min(MOST_RANK, count / 2)
    )
    # A crop of another scale shares no grain at any offset, so there the features alone decide.
    close = pairs[(ratios[tuple(pairs.T)] < CLOSE) & (alignment < ALIGNED)]
    both = np.concatenate([proven, in_small_groups(close, count, min(rank, count / 2))])
    return both if len(np.unique(both)) >= max(CROPPED_SHARE * count, USUAL_RANK) else proven


def _grain_correlations(greys: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each pair, the peak of its phase correlation in the best orientation: 1 for equal images."""
    frequencies = np.hypot(fft.fftfreq(FINE_SIDE)[:, None], fft.rfftfreq(FINE_SIDE))
    band = (frequencies < HIGHEST_FREQUENCY).astype(np.float32)
    window = np.outer(np.hanning(FINE_SIDE), np.hanning(FINE_SIDE)).astype(np.float32)

    def phases(images: np.ndarray) -> np.ndarray:
        spectra = fft.rfft2((images - images.mean((1, 2), np.float32, keepdims=True)) * window)
        return band * spectra / (np.abs(spectra) + 1e-3)

    def peaks(block: np.ndarray) -> np.ndarray:
        first, second = greys[block.T]
        own = phases(first)
        by_turn = [fft.irfft2(own * phases(turned).conj()).max((1, 2)) for turned in orientations(second)]
        return np.max(by_turn, axis=0)

    with ThreadPoolExecutor(own_cores()) as pool:
        found = list(pool.map(peaks, np.array_split(pairs, math.ceil(len(pairs) / BLOCK))))
    return np.concatenate(found) / fft.irfft2(band)[0, 0]
