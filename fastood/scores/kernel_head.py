"""Kernel ridge regression from features to one-hot labels, read as a Gaussian process.

Its answer to an image that it had not been fitted on has a closed form (Rasmussen and Williams, 5.4.2), so
every image can both train it and set its thresholds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastood.images.near_duplicates import first_alike
from fastood.scores.kernel import distance_score, head_score
from fastood.scores.registry import KERNEL_DISTANCE, KERNEL_HEAD
from fastood.system.seeds import Stream, generator

RIDGE = 0.01
JITTER = 1e-6  # Copies make the centres' kernel singular.
# Up to EXACT images are all centres. Of more, only CENTRES are (Nystrom), so that time grows as they do.
EXACT, CENTRES = 2560, 2048
BLOCK = 2048  # Images at a time.
MOST_GAIN = 4.0


@dataclass(frozen=True, eq=False)
class KernelHead:
    """Runs store these tensors by their names."""

    mean: Tensor  # [D]
    scale: Tensor  # [D]. After both, two images lie at a squared distance of 2 on average.
    centres: Tensor  # [M, D], standardised.
    weights: Tensor  # [M, K]
    precision: Tensor  # [M, M]

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs [N, K], and their deviation [N]: 1 for an image that is like no other."""
        kernel = self._nearness(features)
        variance = 1 - (kernel @ self.precision * kernel).sum(1)
        return kernel @ self.weights, variance.clamp_min(0).sqrt()

    def outputs(self, features: Tensor) -> Tensor:
        return self._nearness(features) @ self.weights

    def _nearness(self, features: Tensor) -> Tensor:
        return _kernel((features.double() - self.mean) / self.scale, self.centres)


@dataclass(frozen=True, eq=False)
class LeftOut:
    """What the head gives each of its images when that one's whole group is left out. On the CPU."""

    outputs: Tensor
    deviation: Tensor
    groups: np.ndarray
    like_fresh: np.ndarray  # False for centres among more images: the others are treated as fresh ones are.

    def of(self, rows: slice | np.ndarray) -> dict[str, Tensor]:
        """As activations, which a scorer takes in place of the head's own answer."""
        return {"kernel_outputs": self.outputs[rows], "kernel_deviation": self.deviation[rows]}

    def scores(self) -> dict[str, np.ndarray]:
        return {
            KERNEL_HEAD: head_score(self.outputs, self.deviation).numpy(),
            KERNEL_DISTANCE: distance_score(self.deviation).numpy(),
        }


def fit_kernel_head(
    features: Tensor,
    labels: Tensor,
    classes: int,
    groups: np.ndarray,
    seed: int,
    device: torch.device,
    floor: float,
) -> tuple[KernelHead, LeftOut]:
    """`groups` has a number for each image. `floor` is eval.kernel_floor."""
    variance, mean = (each.to(device).double() for each in torch.var_mean(features, 0, correction=0))
    # A feature that hardly varies here must not rule a fresh image.
    spread = variance + floor * variance.mean()
    scale = (spread * (variance / spread).sum()).sqrt().nan_to_num(1.0)

    def points(rows: np.ndarray) -> Tensor:
        return (features[rows].to(device).double() - mean) / scale

    groups = first_alike(groups)
    chosen, like_fresh = _choose_centres(groups, seed)
    centres, identity = points(chosen), torch.eye(len(chosen), dtype=torch.float64, device=device)
    # In this basis the kernel is a dot product, and the fit a linear ridge regression.
    basis = _inverse_root(_kernel(centres, centres) + JITTER * identity)
    gram, sums = torch.zeros_like(identity), identity.new_zeros(len(chosen), classes)
    outside = identity.new_empty(len(labels))  # The variance that the centres do not span.
    for rows in np.array_split(np.arange(len(labels)), math.ceil(len(labels) / BLOCK)):
        mapped = _kernel(points(rows), centres) @ basis
        gram.addmm_(mapped.T, mapped)
        sums.addmm_(mapped.T, _one_hot(labels[rows], classes, device))
        outside[rows] = 1 - mapped.square().sum(1)
    root = _inverse_root(gram + RIDGE * identity)
    whitening, coefficients = basis @ root, root.T @ sums

    outputs, deviation = torch.empty(len(labels), classes, dtype=torch.float32), torch.empty_like(outside)
    for rows, size in _whole_groups(groups):
        whitened, targets = (
            _kernel(points(rows), centres) @ whitening,
            _one_hot(labels[rows], classes, device),
        )
        errors, leverage = _without_own_group(whitened, targets - whitened @ coefficients, size)
        outputs[rows] = (targets - errors).float().cpu()
        deviation[rows] = (outside[rows] + RIDGE * leverage).clamp_min(0).sqrt()
    gains = _gains(outputs, labels, classes)
    precision = (basis @ basis.T).addmm_(whitening, whitening.T, alpha=-RIDGE)
    head = KernelHead(mean, scale, centres, whitening @ coefficients * gains.to(mean), precision)
    return head, LeftOut(outputs.mul_(gains), deviation.cpu(), groups, like_fresh)


def _kernel(points: Tensor, centres: Tensor) -> Tensor:
    """exp(-|p - c|^2 / 2)."""
    return (points @ centres.T - points.square().sum(1, keepdim=True) / 2 - centres.square().sum(1) / 2).exp()


def _one_hot(labels: Tensor, classes: int, device: torch.device) -> Tensor:
    return (labels.to(device)[:, None] == torch.arange(classes, device=device)).double()


def _inverse_root(matrix: Tensor) -> Tensor:
    """R with R R' the inverse. Features that have overflowed give NaN, which the caller reports."""
    lower, identity = torch.linalg.cholesky_ex(matrix).L, torch.eye(len(matrix)).to(matrix)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T


def _choose_centres(groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole groups at random, so that the others have no copy among them."""
    if len(groups) <= EXACT:
        return np.arange(len(groups)), np.ones(len(groups), bool)
    chosen = np.argsort(generator(seed, Stream.BANK).random(len(groups))[groups], kind="stable")[:CENTRES]
    like_fresh = ~np.isin(groups, groups[chosen])
    return chosen, like_fresh if like_fresh.any() else ~like_fresh


def _whole_groups(groups: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Blocks of images, group after group, and the size that a block's groups all have."""
    sizes = np.bincount(groups)[groups]
    order = np.argsort(groups, kind="stable")
    for size in np.unique(sizes).tolist():
        rows, step = order[sizes[order] == size], size * max(1, BLOCK // size)
        for start in range(0, len(rows), step):
            yield rows[start : start + step], size


def _without_own_group(whitened: Tensor, residuals: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """With B a group's rows, the hat matrix's block is B B'. Leaving them out multiplies by (1 - B B')^-1."""
    rows, residuals = whitened.unflatten(0, (-1, size)), residuals.unflatten(0, (-1, size))
    identity = torch.eye(min(rows.shape[1:])).to(rows)
    if size <= rows.shape[2]:
        raised = torch.linalg.solve_ex(identity - rows @ rows.mT, rows).result
        errors = residuals + raised @ rows.mT @ residuals
    else:  # The same through the smaller matrix.
        raised = torch.linalg.solve_ex(identity - rows.mT @ rows, rows.mT).result.mT
        errors = residuals + raised @ (rows.mT @ residuals)
    return errors.flatten(0, 1), (raised * rows).sum(2).flatten()


def _gains(outputs: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Fresh images of a rare class get low outputs, so they are raised to the mean of all.

    A common class with low outputs is a varied one. It is raised half as far, since new kinds rise with it.
    """
    own, counts = outputs.gather(1, labels[:, None])[:, 0], torch.bincount(labels, minlength=classes)
    usual = own.mean().clamp_min(1e-6)
    means = (torch.bincount(labels, own, classes) + usual) / (counts + 1)
    return (usual / means.clamp_min(usual / MOST_GAIN)) ** (1 - counts / counts.max() / 2)
