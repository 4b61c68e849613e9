"""Scores that place the features h among those of the known training images.

Recipes import this module to check score names, so it imports torch only inside functions.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PositiveInt

from fastood.scores.neighbours import TINY, unit_length
from fastood.scores.registry import register_score
from fastood.system.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs, TrainingSet
    from fastood.scores.statistics import Statistics

# As a share of the mean variance: above the rounding of float32 features, below any real variance.
RIDGE = 1e-10
# Too few images leave out directions in which their like vary too.
FEW_IMAGES_RIDGE = 0.1
NECO_DIM = 100
INVERSE = {"mahalanobis_inverse": (Literal["ridge", "pseudo"], "ridge")}


@register_score("mahalanobis", settings=INVERSE, needs="moments")
def mahalanobis(outputs: Outputs) -> Tensor:
    """The negative squared Mahalanobis distance to the nearest class mean, with one shared covariance.

    The diagonal gets 1e-10 of the mean variance, so a direction that training never showed is very far.
    `mahalanobis_inverse: pseudo` ignores such directions, as OpenOOD does. With fewer images than features
    and classes together, the diagonal gets a tenth.

    Paper: Lee et al., <https://arxiv.org/abs/1807.03888>
    """
    return -_shared_distance(outputs, unit=False, pooled=False)


@register_score("mahalanobis_norm", settings=INVERSE, needs="moments")
def mahalanobis_norm(outputs: Outputs) -> Tensor:
    """Mahalanobis++: `mahalanobis`, fitted and computed on `h / |h|`.

    Paper: Mueller and Hein, <https://arxiv.org/abs/2505.18032>
    """
    return -_shared_distance(outputs, unit=True, pooled=False)


@register_score("rmds", settings=INVERSE, needs="moments")
def rmds(outputs: Outputs) -> Tensor:
    """`mahalanobis` plus the squared Mahalanobis distance to `m`, by the covariance of all training features.

    Paper: Ren et al., <https://arxiv.org/abs/2106.09022>
    """
    return mahalanobis(outputs) + _shared_distance(outputs, unit=False, pooled=True)


@register_score("rmds_norm", settings=INVERSE, needs="moments")
def rmds_norm(outputs: Outputs) -> Tensor:
    """`rmds`, fitted and computed on `h / |h|`."""
    return mahalanobis_norm(outputs) + _shared_distance(outputs, unit=True, pooled=True)


@register_score(
    "vim",
    settings={"vim_dim": (PositiveInt | None, None)},
    needs=["moments", "bank"],
    grid={"vim_dim": [256, 1000]},
    applies=lambda outputs: (outputs.settings.vim_dim or 0) < _principal_axes_of(outputs)[2],
)
def vim(outputs: Outputs) -> Tensor:
    """ViM: `energy - alpha |r|`, where `r` is the part of `h + pinv(W) b` outside the principal space.

    `alpha` is the size of the mean `max z` over the mean `|r|` in training. The space has `vim_dim`
    dimensions: by default half the features, and at most half of those that the training features span if
    they span no more.

    Paper: Wang et al., <https://arxiv.org/abs/2203.10807>
    """
    _check_dim("vim_dim", outputs.settings.vim_dim, outputs.features.shape[1])
    origin, minor_axes, alpha = outputs.training.cached(
        _residual_space, outputs.settings.vim_dim, outputs.head_weight, outputs.head_bias
    )
    return outputs.logits.logsumexp(1) - alpha * ((outputs.features - origin) @ minor_axes).norm(dim=1)


@register_score(
    "fdbd",
    settings={"fdbd_divisor": (Literal["distance", "length"], "distance")},
    needs="moments",
    grid={"fdbd_divisor": ["distance", "length"]},
)
def fdbd(outputs: Outputs) -> Tensor:
    """fDBD: the mean over the other classes `c` of `(z_y - z_c) / |w_y - w_c|`, over `|h - m|`.

    The divisor `length` is `|h|`.

    Paper: Liu and Qin, <https://arxiv.org/abs/2312.11536>
    """
    top, predicted = outputs.logits.max(1)
    weights = outputs.head_weight
    squares = weights.square().sum(1)
    both = squares[predicted, None] + squares
    apart = both.addmm(weights[predicted], weights.T, alpha=-2)
    # Classes with equal weights, y itself among them, have no boundary between them.
    distances = ((top[:, None] - outputs.logits) / apart.sqrt()).where(apart > TINY * both, 0.0)
    by_length = outputs.settings.fdbd_divisor == "length"
    divisor = (outputs.features if by_length else _centred(outputs)).norm(dim=1).clamp_min(TINY)
    return distances.sum(1) / max(len(weights) - 1, 1) / divisor


@register_score(
    "nci",
    settings={"nci_alpha": (Annotated[float, Field(ge=0, le=1000)], 1e-4)},
    needs="moments",
    grid={"nci_alpha": [0.0001, 0.001, 0.01, 0.1]},
)
def nci(outputs: Outputs) -> Tensor:
    """NCI: `w_y . (h - m) / |h - m| + alpha |h|_1`.

    Paper: Liu and Qin, <https://arxiv.org/abs/2311.01479>
    """
    centred = _centred(outputs)
    length = centred.norm(dim=1).clamp_min(TINY)
    alignment = (centred * outputs.head_weight[outputs.logits.argmax(1)]).sum(1) / length
    return alignment + outputs.settings.nci_alpha * outputs.features.abs().sum(1)


@register_score(
    "neco",
    settings={"neco_dim": (PositiveInt | None, None), "neco_max_logit": False},
    needs="moments",
    grid={"neco_dim": [10, 30, 100, 300]},
    applies=lambda outputs: (outputs.settings.neco_dim or 0) < outputs.features.shape[1],
)
def neco(outputs: Outputs) -> Tensor:
    """NECO: `|P s| / |s|`, where `s` is the standardised `h` and `P` has the first `neco_dim` principal axes.

    By default those are 100, or half the features if that is fewer. `neco_max_logit` multiplies it by `max
    z`, as its authors do for transformers.

    Paper: Ben Ammar et al., <https://arxiv.org/abs/2310.06823>
    """
    settings, width = outputs.settings, outputs.features.shape[1]
    _check_dim("neco_dim", settings.neco_dim, width)
    deviations, axes = outputs.training.cached(_standardised_axes)
    points = unit_length(_centred(outputs) / deviations)
    share = (points @ axes[:, -(settings.neco_dim or min(NECO_DIM, math.ceil(width / 2))) :]).norm(dim=1)
    return share * outputs.logits.amax(1) if settings.neco_max_logit else share


def _standardised_axes(statistics: Statistics) -> tuple[Tensor, Tensor]:
    """Each feature's deviation, or 1 if it is dead; and the axes from the least to the greatest."""
    import torch

    covariance = statistics.moments().total.nan_to_num(0, 0, 0)
    deviations = covariance.diagonal().sqrt()
    deviations = deviations.where(deviations > TINY, 1.0)
    return deviations, torch.linalg.eigh(covariance / deviations / deviations[:, None]).eigenvectors


def _fit_patterns(training: TrainingSet) -> dict[str, Tensor]:
    """A class of which no image is classified rightly gets the mean of all its images."""
    import torch

    sums: Any = 0
    for outputs, labels in training:
        members = labels == torch.arange(training.classes, device=labels.device)[:, None]
        both = torch.stack([members & (outputs.logits.argmax(1) == labels), members]).double()
        sums = sums + torch.cat([both @ outputs.features, both.sum(2, keepdim=True)], 2)
    right, every = sums[..., :-1] / sums[..., -1:].clamp_min(1)
    return {"patterns": right.where(sums[0, :, -1:] > 0, every)}


@register_score("she", fit=_fit_patterns)
def she(outputs: Outputs) -> Tensor:
    """SHE: the product of `h` with the mean features of the rightly classified training images of class `y`.

    Paper: Zhang et al., <https://openreview.net/pdf?id=KkazG4lgKL>
    """
    return (outputs.features * outputs.fitted["patterns"][outputs.logits.argmax(1)]).sum(1)


def _centred(outputs: Outputs) -> Tensor:
    return outputs.features - outputs.training.moments().mean


def _shared_distance(outputs: Outputs, unit: bool, pooled: bool) -> Tensor:
    return outputs.shared(_squared_distance, unit, pooled, outputs.settings.mahalanobis_inverse)


def _squared_distance(outputs: Outputs, unit: bool, pooled: bool, inverse: str) -> Tensor:
    """To the nearest class mean, or with `pooled` to the mean of all. Whitened, it is Euclidean."""
    mean, whitening, centres = outputs.training.cached(_gaussians, unit, pooled, inverse)
    points = ((unit_length(outputs.features) if unit else outputs.features) - mean) @ whitening
    nearest = centres.square().sum(1).addmm(points, centres.T, alpha=-2).argmin(1)
    return (points - centres[nearest]).square().sum(1)


def _gaussians(
    statistics: Statistics, unit: bool, pooled: bool, inverse: str
) -> tuple[Tensor, Tensor, Tensor]:
    """A ridge, unlike a pseudo-inverse, notices features in directions that training never showed."""
    import torch

    moments = statistics.moments(unit)
    means = moments.mean[None] if pooled else moments.class_means
    covariance = moments.total if pooled else moments.within
    if inverse == "pseudo":
        variances, axes = torch.linalg.eigh(covariance.nan_to_num(0, 0, 0))
        cut_off = len(variances) * torch.finfo(variances.dtype).eps * variances[-1]  # SciPy's.
        whitening = axes * variances.rsqrt().where(variances > cut_off, 0.0)
    else:
        identity = torch.eye(len(covariance)).to(covariance)
        # Both covariances get the same ridge, so that a dead feature cancels in `rmds`.
        share = FEW_IMAGES_RIDGE if "too_few" in statistics.tensors else RIDGE
        ridge = share * (moments.total.diagonal().mean().item() or 1.0)
        # Features that have overflowed give scores that are not finite, which the caller reports.
        root = torch.linalg.cholesky_ex(covariance + ridge * identity).L
        whitening = torch.linalg.solve_triangular(root, identity, upper=False).T
    return moments.mean, whitening, (means - moments.mean) @ whitening


def _check_dim(key: str, dim: int | None, width: int) -> None:
    if dim is not None and dim >= width:
        raise InputError(
            f"eval.{key} is {dim}, but the model has only {width} features. Set it lower, or leave it out."
        )


def _principal_axes_of(outputs: Outputs) -> tuple[Tensor, Tensor, int]:
    return outputs.training.cached(_principal_axes, outputs.head_weight, outputs.head_bias)


def _principal_axes(statistics: Statistics, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, int]:
    """ViM's origin, the axes about it from the least to the greatest, and how many the features span."""
    import torch

    moments = statistics.moments()
    # The weights were float32, so smaller singular values than this are rounding.
    origin = -torch.linalg.pinv(weight.nan_to_num(0, 0, 0), rtol=1e-6) @ bias
    offset = moments.mean - origin
    variances, axes = torch.linalg.eigh(moments.total.addr(offset, offset).nan_to_num(0, 0, 0))
    return origin, axes, int((variances > TINY * variances[-1]).sum())


def _residual_space(
    statistics: Statistics, dim: int | None, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    width = weight.shape[1]
    origin, axes, rank = statistics.cached(_principal_axes, weight, bias)
    dim = dim or width // 2
    if dim >= rank:  # The training images would have no residual to fit alpha on.
        dim = rank // 2
    minor_axes = axes[:, : width - dim].contiguous()
    logit, residual = bias.new_zeros(()), bias.new_zeros(())
    for block in statistics.bank_blocks():
        logit += bias.addmm(block, weight.T).amax(1).sum()
        residual += ((block - origin) @ minor_axes).norm(dim=1).sum()
    # A negative alpha would count a large residual in an image's favour.
    return origin, minor_axes, logit.abs() / residual.clamp_min(TINY)
