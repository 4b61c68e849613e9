"""Scores that place the features h among those of the known training images.

Recipes import this module to check score names, so it imports torch only inside functions.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveInt

from fastood.scores.registry import register_score
from fastood.system.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs
    from fastood.scores.statistics import Statistics

TINY = 1e-12  # The least length that is divided by.
# Similarities held at a time by the neighbour search: 16 and 256 MiB.
SEARCH_BLOCK = {"cpu": 2**22, "cuda": 2**26}
# As a share of the mean variance: above the rounding of float32 features, below any real variance.
RIDGE = 1e-10


@register_score(
    "knn", settings={"knn_k": (PositiveInt, 50)}, needs="bank", grid={"knn_k": [50, 100, 200, 500, 1000]}
)
def knn(outputs: Outputs) -> Tensor:
    """-|u - u_k|, where u = h / |h| and u_k is its k-th nearest among the bank's (Sun et al., deep k-NN)."""
    import torch

    bank, scales, offsets = outputs.training.cached(_bank_with_scales)
    queries, k = outputs.shared(_unit_features), min(outputs.settings.knn_k, len(bank))
    rows = min(max(SEARCH_BLOCK[bank.device.type] // len(bank), 1), len(queries))
    buffer, nearest = bank.new_empty(rows, len(bank)), []
    with torch.autocast(bank.device.type, enabled=False):  # The caller's bfloat16 would mix up neighbours.
        for block in queries.float().split(rows):
            similarities = torch.mm(block, bank.T, out=buffer[: len(block)])
            torch.addcmul(offsets, similarities, scales, out=similarities)
            nearest.append(similarities.topk(k).indices[:, -1])
    # Measured afresh, since a short distance is lost in a float32 similarity near 1.
    return -(queries - _unit(bank[torch.cat(nearest)].double())).norm(dim=1)


@register_score("mahalanobis", needs="moments")
def mahalanobis(outputs: Outputs) -> Tensor:
    """-min_c (h - m_c)' S^-1 (h - m_c), with class means m_c and one shared covariance S (Lee et al.)."""
    return -outputs.shared(_squared_distance, False, False)


@register_score("mahalanobis_norm", needs="moments")
def mahalanobis_norm(outputs: Outputs) -> Tensor:
    """`mahalanobis` of h / |h|, fitted on features of length 1 (Mueller and Hein, Mahalanobis++)."""
    return -outputs.shared(_squared_distance, True, False)


@register_score("rmds", needs="moments")
def rmds(outputs: Outputs) -> Tensor:
    """`mahalanobis` + (h - m)' S_0^-1 (h - m), with the mean and covariance of all classes (Ren et al.)."""
    return mahalanobis(outputs) + outputs.shared(_squared_distance, False, True)


@register_score("rmds_norm", needs="moments")
def rmds_norm(outputs: Outputs) -> Tensor:
    """`rmds` of h / |h|, fitted on features of length 1 (Mueller and Hein, Mahalanobis++)."""
    return mahalanobis_norm(outputs) + outputs.shared(_squared_distance, True, True)


@register_score(
    "vim",
    settings={"vim_dim": (PositiveInt | None, None)},
    needs=["moments", "bank"],
    grid={"vim_dim": [256, 1000]},
)
def vim(outputs: Outputs) -> Tensor:
    """logsumexp z - alpha |r|, r the part of h + W^+ b outside the principal space (Wang et al., ViM).

    alpha makes the training images' mean alpha |r| equal the size of their mean largest logit.
    """
    _check_vim_dim(outputs.settings, outputs.features.shape[1])
    origin, minor_axes, alpha = outputs.training.cached(
        _residual_space, outputs.settings.vim_dim, outputs.head_weight, outputs.head_bias
    )
    return outputs.logits.logsumexp(1) - alpha * ((outputs.features - origin) @ minor_axes).norm(dim=1)


@register_score("fdbd", needs="moments")
def fdbd(outputs: Outputs) -> Tensor:
    """The mean over the other classes c of (z_y - z_c) / |w_y - w_c|, over |h - m| (Liu and Qin, fDBD).

    y is the predicted class and m the mean of the training features.
    """
    top, predicted = outputs.logits.max(1)
    weights = outputs.head_weight
    squares = weights.square().sum(1)
    both = squares[predicted, None] + squares
    apart = both.addmm(weights[predicted], weights.T, alpha=-2)
    # Classes with equal weights, y itself among them, have no boundary between them.
    distances = ((top[:, None] - outputs.logits) / apart.sqrt()).where(apart > TINY * both, 0.0)
    return distances.sum(1) / max(len(weights) - 1, 1) / outputs.shared(_centred)[1]


@register_score(
    "nci",
    settings={"nci_alpha": (Annotated[float, Field(ge=0, le=1000)], 1e-4)},
    needs="moments",
    grid={"nci_alpha": [0.0001, 0.001, 0.01, 0.1]},
)
def nci(outputs: Outputs) -> Tensor:
    """w_y . (h - m) / |h - m| + alpha |h|_1, with y and m as for `fdbd` (Liu and Qin, NCI)."""
    centred, length = outputs.shared(_centred)
    alignment = (centred * outputs.head_weight[outputs.logits.argmax(1)]).sum(1) / length
    return alignment + outputs.settings.nci_alpha * outputs.features.abs().sum(1)


def _unit(features: Tensor) -> Tensor:
    return features / features.norm(dim=1, keepdim=True).clamp_min(TINY)


def _unit_features(outputs: Outputs) -> Tensor:
    return _unit(outputs.features)


def _centred(outputs: Outputs) -> tuple[Tensor, Tensor]:
    centred = outputs.features - outputs.training.moments().mean
    return centred, centred.norm(dim=1).clamp_min(TINY)


def _bank_with_scales(statistics: Statistics) -> tuple[Tensor, Tensor, Tensor]:
    """Scales that bring the rows to length 1, which spares a second bank.

    The nearest scaled row b has the largest u . b - |b|^2 / 2. The offset matters where a row is all zero.
    """
    lengths = statistics.bank.norm(dim=1)
    scales = 1 / lengths.clamp_min(TINY)
    return statistics.bank, scales, (lengths * scales).square() / -2


def _squared_distance(outputs: Outputs, unit: bool, pooled: bool) -> Tensor:
    """To the nearest class mean, or with `pooled` to the mean of all. Whitened, it is Euclidean."""
    mean, whitening, centres = outputs.training.cached(_gaussians, unit, pooled)
    points = ((outputs.shared(_unit_features) if unit else outputs.features) - mean) @ whitening
    nearest = centres.square().sum(1).addmm(points, centres.T, alpha=-2).argmin(1)
    return (points - centres[nearest]).square().sum(1)


def _gaussians(statistics: Statistics, unit: bool, pooled: bool) -> tuple[Tensor, Tensor, Tensor]:
    """A ridge, unlike a pseudo-inverse, notices features in directions that training never showed."""
    import torch

    moments = statistics.moments(unit)
    means, covariance = (
        (moments.mean[None], moments.total) if pooled else (moments.class_means, moments.within)
    )
    identity = torch.eye(len(covariance)).to(covariance)
    # Both covariances get the same ridge, so that a dead feature cancels in `rmds`.
    ridge = RIDGE * (moments.total.diagonal().mean().item() or 1.0)
    # Features that have overflowed give scores that are not finite, which the caller reports.
    root = torch.linalg.cholesky_ex(covariance + ridge * identity).L
    whitening = torch.linalg.solve_triangular(root, identity, upper=False).T
    return moments.mean, whitening, (means - moments.mean) @ whitening


def _check_vim_dim(settings: Any, width: int) -> None:
    if settings.vim_dim is not None and settings.vim_dim >= width:
        raise InputError(
            f"eval.vim_dim is {settings.vim_dim}, but the model has only {width} features. "
            "Set it lower, or leave it out to use half of them."
        )


def _residual_space(
    statistics: Statistics, dim: int | None, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    import torch

    width = weight.shape[1]
    moments = statistics.moments()
    # The weights were float32, so smaller singular values than this are rounding.
    origin = -torch.linalg.pinv(weight.nan_to_num(0, 0, 0), rtol=1e-6) @ bias
    offset = moments.mean - origin
    variances, axes = torch.linalg.eigh(moments.total.addr(offset, offset).nan_to_num(0, 0, 0))
    dim, rank = dim or width // 2, int((variances > TINY * variances[-1]).sum())
    if dim >= rank:  # The training images would have no residual to fit alpha on.
        dim = rank // 2
    minor_axes = axes[:, : width - dim].contiguous()
    logit, residual = bias.new_zeros(()), bias.new_zeros(())
    for block in statistics.bank_blocks():
        logit += bias.addmm(block, weight.T).amax(1).sum()
        residual += ((block - origin) @ minor_axes).norm(dim=1).sum()
    # A negative alpha would count a large residual in an image's favour.
    return origin, minor_axes, logit.abs() / residual.clamp_min(TINY)
