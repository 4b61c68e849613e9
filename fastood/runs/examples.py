"""The known images that a run keeps, to compare fresh ones with and to show, when its data is gone."""

import io
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image

from fastood.runs.image_features import ImageFeatures, Standardiser
from fastood.system.seeds import Stream, generator
from fastood.system.tensor_files import read_tensors, write_tensors

MOST_JUDGED, MOST_OTHERS = 1024, 3072
PICTURE_SIDE = 112
STORED_NAMES = {"probabilities": "chances", "statistics": "looks", "thumbnails": "sketches"}


@dataclass(frozen=True, eq=False)
class Examples:
    """The first ones are `judged`: scored as fresh images would be. The others are only shown."""

    judged: ImageFeatures
    other_features: np.ndarray
    names: list[str]
    labels: list[str]
    pictures: list[bytes]

    @property
    def features(self) -> np.ndarray:
        return np.concatenate([self.judged.features, self.other_features])

    def nearest(self, features: np.ndarray, count: int) -> np.ndarray:
        """[N, count], the nearest first."""
        if not self.names:
            return np.empty((len(features), 0), np.int64)
        standardise, points = self._space
        return np.argsort(-standardise(features) @ points.T)[:, :count]

    def save(self, path: Path) -> None:
        arrays = {STORED_NAMES.get(name, name): each for name, each in vars(self.judged).items()} | {
            "other_features": self.other_features,
            "picture_bytes": np.frombuffer(bytearray().join(self.pictures), np.uint8),
            "picture_offsets": np.cumsum([0, *map(len, self.pictures)]),
        }
        tensors = {name: torch.from_numpy(each) for name, each in arrays.items()}
        write_tensors(path, tensors, {"names": self.names, "labels": self.labels})

    @classmethod
    def load(cls, path: Path, remedy: str) -> Self:
        tensors, metadata = read_tensors(path, remedy)
        arrays = {name: each.numpy() for name, each in tensors.items()}
        pictures = [arrays["picture_bytes"][a:b].tobytes() for a, b in pairwise(arrays["picture_offsets"])]
        judged = ImageFeatures(
            *(arrays[STORED_NAMES.get(each.name, each.name)] for each in fields(ImageFeatures))
        )
        return cls(judged, arrays["other_features"], metadata["names"], metadata["labels"], pictures)

    @cached_property
    def _space(self) -> tuple[Standardiser, np.ndarray]:
        standardise = Standardiser(self.features)
        return standardise, standardise(self.features)


def picture(pixels: np.ndarray) -> bytes:
    """A small JPEG of a network's input."""
    image = Image.fromarray(pixels)
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.BILINEAR)
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()


def at_most(count: int, rows: np.ndarray) -> np.ndarray:
    """A random sample, in rising order."""
    return np.sort(generator(0, Stream.EXAMPLES).permutation(rows)[:count])
