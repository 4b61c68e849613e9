"""Some images, as a scan compares them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from PIL import Image
from scipy.special import softmax

from fastood.images.near_duplicates import (
    as_thumbnails,
    first_alike,
    group_ids_of,
    pairs_with,
    pairs_within,
    thumbnail,
)

# What a fall and a rise of each image statistic is called.
STATISTICS = (
    ("darker", "brighter"),
    ("blurrier", "sharper or noisier"),
    ("bluer", "redder"),
    ("pinker", "greener"),
)
EDGE_STEP = 4  # Pixels.
LIKELIEST = 8
SOFTENING = 2  # The probabilities of odd images are too sure.


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """A row for each image."""

    features: np.ndarray
    scores: np.ndarray  # [N, gates]
    classes: np.ndarray  # [N, LIKELIEST], as positions among the detector's.
    probabilities: np.ndarray  # Of those classes.
    statistics: np.ndarray  # [N, STATISTICS]
    thumbnails: np.ndarray

    @classmethod
    def of(
        cls, pixels: Sequence[np.ndarray], features: np.ndarray, scores: np.ndarray, logits: np.ndarray
    ) -> Self:
        """`pixels` are the network's uint8 inputs, and `logits` are calibrated."""
        thumbnails = [np.frombuffer(thumbnail(Image.fromarray(each)), np.uint8) for each in pixels]
        classes = np.argsort(-logits)[:, :LIKELIEST].copy()
        probabilities = softmax(np.take_along_axis(logits, classes, 1) / SOFTENING, axis=1)
        statistics = np.array(list(map(_statistics, pixels)))
        return cls(features, scores, classes, probabilities, statistics, np.array(thumbnails))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def originals(self) -> np.ndarray:
        """For each image, the first among its copies and near duplicates."""
        same = pairs_with(first_alike(np.array([each.tobytes() for each in self.thumbnails])))
        near = pairs_within(as_thumbnails(self.thumbnails.tobytes()), [np.arange(len(self))])
        return group_ids_of(len(self), same, near)

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))


class Standardiser:
    """Centres and scales each feature by its spread in `like`, and gives each image a length of 1."""

    def __init__(self, like: np.ndarray) -> None:
        variance = like.var(0)
        self._mean, self._scale = like.mean(0), np.sqrt(variance + variance.mean() + 1e-20)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return unit_rows((features - self._mean) / self._scale)

    def spread(self, features: np.ndarray) -> float:
        """Their median squared distance from their median, in these units."""
        offsets = (features - np.median(features, axis=0)) / self._scale
        return float(np.median(np.square(offsets).sum(1)))


def unit_rows(points: np.ndarray) -> np.ndarray:
    return points / np.linalg.norm(points, axis=-1, keepdims=True).clip(1e-12)


def _statistics(pixels: np.ndarray) -> np.ndarray:
    """Logarithms, so that a difference is a share. Sharpness is fine detail over coarse."""
    channels = pixels.transpose(2, 0, 1).astype(np.float32) + 1
    grey, (red, green, blue) = channels.mean(0), channels.mean((1, 2))
    fine = sum(np.abs(np.diff(side, 2)).sum() for side in (grey, grey.T))
    coarse = sum(np.abs(side[EDGE_STEP:] - side[:-EDGE_STEP]).sum() for side in (grey, grey.T))
    return np.log([grey.mean(), (fine + 1) / (coarse + 1), red / blue, 2 * green / (red + blue)])
