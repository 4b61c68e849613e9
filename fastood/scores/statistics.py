"""What the known training images' features look like, for the scores that compare against them."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fastood.system.host import free_memory
from fastood.system.seeds import Stream, generator
from fastood.system.tensor_files import read_tensors, write_tensors

BANK_CAP = 50_000  # Images. All of CIFAR; 410 MB at ResNet-50's 2,048 features.
BLOCK = 2048  # Rows that are widened to float64 at a time.
WHOLE_BANK_SHARE = 0.5  # Of a device's free memory.

Derived = TypeVar("Derived")


@dataclass(frozen=True)
class Moments:
    """Of the classes that have images, in float64."""

    class_means: Tensor  # [K, D]
    within: Tensor  # [D, D], the covariance about the class means.
    mean: Tensor  # [D]
    total: Tensor  # [D, D], the covariance about `mean`.


class Statistics:
    """`tensors` depend on the features alone, never on a score's settings, and are saved with the run.

    Later releases read them by these names:

    - `counts` [K], int64: the images of each class.
    - `means` [K, D] and `covariance` [D, D], float64: the class means, and the covariance about them.
    - `unit_means` and `unit_covariance`: the same of the features scaled to length 1.
    - `bank` [min(N, BANK_CAP), D], float32: the features of a seeded sample of the images.
    - `too_few` [], bool: only where the images cannot span the features, and not before format 3.

    `origin` is saved with them, and says which features they are of. With eval.whole_bank, `whole_bank` has
    every training image's features [n, D], by the name of the file that they are mapped from.
    """

    def __init__(
        self,
        tensors: dict[str, Tensor],
        device: torch.device,
        origin: dict[str, Any] | None = None,
        whole_bank: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.tensors, self.device = tensors, device
        self.origin, self.whole_bank = origin or {}, whole_bank or {}
        self._cache: dict[Hashable, tuple[list[Tensor], Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Statistics, (self.tensors, self.device, self.origin, self.whole_bank)  # Without the cache.

    @classmethod
    def gather(
        cls, chunks: Iterable[Tensor], labels: Tensor, classes: int, seed: int, device: torch.device
    ) -> "Statistics":
        """One pass over features [n, D] that come in the order of `labels` [N]."""
        builder = StatisticsBuilder(labels, classes, seed, device)
        for chunk in chunks:
            builder.add(chunk)
        return builder.finish()

    @classmethod
    def load(cls, file: Path, device: torch.device, remedy: str = "") -> "Statistics":
        tensors, origin = read_tensors(file, remedy)
        return cls(tensors, device, origin)

    def save(self, file: Path) -> None:
        write_tensors(file, self.tensors, self.origin)

    def for_new_thresholds(self) -> "Statistics":
        """An older file lacks `too_few`, and serves its detector so: the thresholds were set without it."""
        return Statistics(_marked(self.tensors), self.device, self.origin)

    def with_whole_bank(self, pieces: Mapping[str, Tensor]) -> "Statistics":
        return Statistics(self.tensors, self.device, self.origin, pieces)

    def on_device(self, name: str) -> Tensor:
        return self.cached(_on_device, name)

    def cached(self, derive: Callable[..., Derived], *arguments: Hashable) -> Derived:
        """`derive(self, *arguments)`, computed once. Tensors among the arguments are compared by value."""
        key = (derive, *(Tensor if isinstance(each, Tensor) else each for each in arguments))
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        traced = torch.compiler.is_exporting()  # Then there are no values to compare.
        entry = self._cache.get(key)  # Read once, since another thread may replace it.
        if entry is None or not (traced or all(map(torch.equal, tensors, entry[0]))):
            entry = self._cache[key] = [each.clone() for each in tensors], derive(self, *arguments)
        return entry[1]

    def moments(self, unit: bool = False) -> Moments:
        """Of the features, or with `unit` of the features scaled to length 1."""
        return self.cached(_moments, "unit_" if unit else "")

    @property
    def pieces(self) -> list[Tensor]:
        """The whole bank, or else the sample. They are on the device if there is room."""
        return self.cached(_placed_pieces) if self.whole_bank else [self.on_device("bank")]

    def bank_blocks(self) -> Iterable[Tensor]:
        """`pieces` in small blocks, in float64 on the device."""
        return (block.to(self.device).double() for piece in self.pieces for block in piece.split(BLOCK))


class StatisticsBuilder:
    """Takes the features [n, D] chunk by chunk, in the order of `labels` [N]."""

    def __init__(self, labels: Tensor, classes: int, seed: int, device: torch.device) -> None:
        self.labels, self.classes, self.device = labels, classes, device
        chosen = generator(seed, Stream.BANK).choice(len(labels), min(len(labels), BANK_CAP), replace=False)
        self._banked = torch.from_numpy(np.isin(np.arange(len(labels)), chosen))
        self._seen = self._filled = 0

    def add(self, chunk: Tensor) -> None:
        if not self._seen:
            width = chunk.shape[1]
            self._raw, self._unit = (_RunningMoments(self.classes, width, self.device) for _ in range(2))
            self._bank = torch.empty(int(self._banked.sum()), width, dtype=torch.float32)
        for block in chunk.detach().cpu().split(BLOCK):
            rows = slice(self._seen, self._seen + len(block))
            features, labels = block.to(self.device).double(), self.labels[rows].to(self.device)
            self._raw.add(features, labels)
            self._unit.add(normalize(features), labels)
            sample = block[self._banked[rows]]
            self._bank[self._filled : self._filled + len(sample)] = sample
            self._seen, self._filled = rows.stop, self._filled + len(sample)

    def finish(self, origin: dict[str, Any] | None = None) -> Statistics:
        if not self._seen or self._seen != len(self.labels):
            raise ValueError(f"got the features of {self._seen} images and {len(self.labels)} labels")
        tensors = {
            "counts": self._raw.counts.long(),
            "means": self._raw.means,
            "covariance": self._raw.scatter / self._seen,
            "unit_means": self._unit.means,
            "unit_covariance": self._unit.scatter / self._seen,
            "bank": self._bank,
        }
        tensors = {name: each.cpu().contiguous() for name, each in _marked(tensors).items()}
        return Statistics(tensors, self.device, origin)


def _marked(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    counts = tensors["counts"]
    too_few = int(counts.sum() - counts.count_nonzero()) < tensors["means"].shape[1]
    return {**tensors, "too_few": torch.tensor(True)} if too_few else dict(tensors)


def _on_device(statistics: Statistics, name: str) -> Tensor:
    return statistics.tensors[name].to(statistics.device)


def _placed_pieces(statistics: Statistics) -> list[Tensor]:
    pieces, device = list(statistics.whole_bank.values()), statistics.device
    has_room = sum(piece.nbytes for piece in pieces) <= WHOLE_BANK_SHARE * free_memory(device)
    return [piece.to(device) for piece in pieces] if has_room else pieces


def _moments(statistics: Statistics, prefix: str) -> Moments:
    counts, means, within = (
        statistics.tensors[name].to(statistics.device, torch.float64)
        for name in ("counts", f"{prefix}means", f"{prefix}covariance")
    )
    shares = counts / counts.sum()
    mean = shares @ means
    between = (means - mean).T * shares @ (means - mean)
    return Moments(means[counts > 0], within, mean, within + between)


class _RunningMoments:
    """Merges centred blocks (Chan et al.), since raw sums of squares cancel when the mean is large."""

    def __init__(self, classes: int, width: int, device: torch.device) -> None:
        self.counts = torch.zeros(classes, dtype=torch.float64, device=device)
        self.means = self.counts.new_zeros(classes, width)
        self.scatter = self.counts.new_zeros(width, width)

    def add(self, features: Tensor, labels: Tensor) -> None:
        present, places = labels.unique(return_inverse=True)
        # A product adds in a fixed order. On a GPU, index_add does not.
        members = (present[:, None] == labels).double()
        old, new = self.counts[present, None], members.sum(1, keepdim=True)
        means = members @ features / new
        centred, shift = features - means[places], means - self.means[present]
        self.scatter.addmm_(centred.T, centred)
        self.scatter.addmm_(shift.T, shift * (old * new / (old + new)))
        self.means[present] += shift * (new / (old + new))
        self.counts[present] += new[:, 0]
