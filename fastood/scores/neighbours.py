"""Scores that search the training images' features for an image's nearest neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from fastood.scores.registry import register_score
from fastood.system.settings import PositiveUnit

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs, TrainingSet, TrainingStatistics
    from fastood.scores.statistics import Statistics

    # Of a chunk of the bank: each query's greatest similarities, their rows, and the chunk's length.
    Found = tuple[Tensor, Tensor, int]

TINY = 1e-12  # The least length that is divided by.
# Similarities held at a time: 16 and 256 MiB.
SEARCH_BLOCK = {"cpu": 2**22, "cuda": 2**26}
# At a distance d the similarity is 1 - d^2 / 2, so float32 tells distances apart only to about 1e-7 / d.
NEAR = 0.1
OPENOOD_BATCH = 200
EARLY_BANK = 8192  # Images.
EARLY_NEAREST = 0.01  # Added to a distance, which is 0 for a training image.
EARLY_RIDGE = 1e-6  # As a share of the mean variance.


@register_score(
    "knn",
    settings={"knn_k": (PositiveInt, 50)},
    needs="bank",
    grid={"knn_k": [50, 100, 200, 500, 1000]},
    applies=lambda outputs: outputs.settings.knn_k <= sum(map(len, outputs.training.pieces)),
)
def knn(outputs: Outputs) -> Tensor:
    """The negative distance from `h / |h|` to the k-th nearest of the normalised training features.

    k counts within the bank of at most 50,000 images. A bank that is smaller than k gives its farthest row.

    Paper: Sun et al., <https://arxiv.org/abs/2204.06507>
    """
    return outputs.shared(_knn, outputs.settings.knn_k)


def _knn(outputs: Outputs, k: int) -> Tensor:
    """float32 is faster, and far faster on most GPUs, so float64 searches only where it is needed."""
    import torch

    queries, training = unit_length(outputs.features), outputs.training
    if torch.compiler.is_exporting():  # A graph has no loop over blocks, and no branch.
        bank = torch.cat(training.pieces)
        _, places, _ = next(_search_in_float64(queries, [bank.double()], k))
        return -(queries - unit_length(bank[places[:, -1]].double())).norm(dim=1)
    distances = _distance_to_found(queries, training.pieces, _search_in_float32(queries, training, k), k)
    if len(near := (distances < NEAR).nonzero()[:, 0]):
        found = _search_in_float64(queries[near], training.bank_blocks(), k)
        distances[near] = _distance_to_found(queries[near], training.pieces, found, k)
    return -distances


def _search_in_float32(queries: Tensor, training: TrainingStatistics, k: int) -> Iterator[Found]:
    for piece, scaling in zip(training.pieces, training.cached(_scalings), strict=True):
        yield *_nearest(queries.float(), piece.to(queries.device), *scaling, k), len(piece)


def _search_in_float64(queries: Tensor, blocks: Iterable[Tensor], k: int) -> Iterator[Found]:
    for units in map(unit_length, blocks):
        nearest = (queries @ units.T - units.square().sum(1) / 2).topk(min(k, len(units)))
        yield nearest.values, nearest.indices, len(units)


def _distance_to_found(queries: Tensor, pieces: list[Tensor], found: Iterable[Found], k: int) -> Tensor:
    """`found` goes through `pieces` from end to end."""
    import torch

    best, start = queries.new_empty(len(queries), 0), 0
    places = best.long()
    for similarities, own_places, rows in found:
        best = torch.cat([best, similarities.double()], 1)
        places = torch.cat([places, start + own_places], 1)
        best, order = best.topk(min(k, best.shape[1]), sorted=False)
        places, start = places.gather(1, order), start + rows
    kth = places.gather(1, best.argmin(1, keepdim=True))[:, 0]
    # Measured afresh, since a short distance is lost in a similarity near 1.
    return (queries - unit_length(_rows(pieces, kth).double())).norm(dim=1)


def _fit_guides(training: TrainingSet) -> dict[str, Tensor]:
    import torch

    settings, count = training.settings, training.count
    share = int(settings.nnguide_share * count)
    if settings.nnguide_images == "first":  # The whole batches that exceed the share.
        chosen = torch.arange(count) < (share // OPENOOD_BATCH + 1) * OPENOOD_BATCH
    else:
        chosen = torch.randperm(count) < min(max(share, settings.nnguide_k), count)
    guides, start = [], 0
    for outputs, _ in training:
        rows = chosen[start : start + len(outputs.features)].nonzero()[:, 0].to(outputs.features.device)
        guides.append(unit_length(outputs.features[rows]) * outputs.logits[rows].logsumexp(1, keepdim=True))
        start += len(outputs.features)
    return {"guides": torch.cat(guides)}


@register_score(
    "nnguide",
    settings={
        "nnguide_k": (PositiveInt, 100),
        "nnguide_share": (PositiveUnit, 0.01),
        "nnguide_images": (Literal["random", "first"], "random"),
    },
    fit=_fit_guides,
)
def nnguide(outputs: Outputs) -> Tensor:
    """NNGuide: `energy` times the mean of the k largest products of `h / |h|` with `E_i h_i / |h_i|`.

    `E_i` is the `energy` of training image i. It keeps `nnguide_share` of them: drawn with the seed and at
    least k, or the `first` batches of 200, as in OpenOOD.

    Paper: Park et al., <https://arxiv.org/abs/2309.14888>
    """
    import torch

    guides, queries = outputs.fitted["guides"], unit_length(outputs.features)
    k, rows = min(outputs.settings.nnguide_k, len(guides)), _block_rows(guides)
    blocks = [queries] if torch.compiler.is_exporting() else queries.split(rows)
    guidance = torch.cat([(block @ guides.T).topk(k, sorted=False).values.mean(1) for block in blocks])
    return outputs.logits.logsumexp(1) * guidance


def _fit_early(training: TrainingSet) -> dict[str, Tensor]:
    import torch

    chosen, start, parts = torch.randperm(training.count) < EARLY_BANK, 0, []
    for outputs, labels in training:
        rows = chosen[start : (start := start + len(labels))].nonzero()[:, 0].to(labels.device)
        parts.append((outputs.early_features[rows], labels[rows]))
    features, labels = (torch.cat(each) for each in zip(*parts, strict=True))
    members = (labels[:, None] == labels.unique()).double()
    offsets = features - members @ (members.T @ features / members.sum(0)[:, None])
    variances, axes = torch.linalg.eigh((offsets.T @ offsets / len(offsets)).nan_to_num(0, 0, 0))
    whitening = axes / (variances.clamp_min(0) + EARLY_RIDGE * variances.mean() + TINY).sqrt()
    return {"whitening": whitening, "bank": features @ whitening}


@register_score("early_knn", settings={"early_knn_k": (PositiveInt, 5)}, needs="early", fit=_fit_early)
def early_knn(outputs: Outputs) -> Tensor:
    """`1 / (0.01 + d)`, where `d` is the distance to the k-th nearest of at most 8,192 training images.

    Images are compared by the mean and deviation of each channel of the first layer, whitened within the
    classes.
    """
    points = outputs.early_features @ outputs.fitted["whitening"]
    distances = kth_distance(points, outputs.fitted["bank"], outputs.settings.early_knn_k)
    # Not the negative: far outliers would drag the domain threshold, midway to them, past nearer ones.
    return 1 / (distances + EARLY_NEAREST)


def kth_distance(points: Tensor, bank: Tensor, k: int) -> Tensor:
    """From each point to its k-th nearest row of a bank that is small enough for one product."""
    closeness = points @ bank.T - bank.square().sum(1) / 2
    kth = closeness.topk(min(k, len(bank))).indices[:, -1]
    return (points - bank[kth]).norm(dim=1)


def unit_length(features: Tensor) -> Tensor:
    return features / features.norm(dim=1, keepdim=True).clamp_min(TINY)


def _block_rows(bank: Tensor) -> int:
    return max(SEARCH_BLOCK[bank.device.type] // len(bank), 1)


def _nearest(queries: Tensor, bank: Tensor, scales: Tensor, offsets: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each query's k greatest similarities, and their rows of the bank."""
    import torch

    rows = min(_block_rows(bank), len(queries))
    buffer, found = bank.new_empty(rows, len(bank)), []
    with torch.autocast(bank.device.type, enabled=False):  # The caller's bfloat16 would mix up neighbours.
        for block in queries.split(rows):
            similarities = torch.mm(block, bank.T, out=buffer[: len(block)])
            torch.addcmul(offsets, similarities, scales, out=similarities)
            found.append(similarities.topk(min(k, len(bank)), sorted=False))
    return torch.cat([each.values for each in found]), torch.cat([each.indices for each in found])


def _scalings(statistics: Statistics) -> list[tuple[Tensor, Tensor]]:
    """For each piece, scales that bring its rows to length 1, which spares a second bank, and offsets.

    The nearest scaled row b has the largest u . b - |b|^2 / 2. The offset matters where a row is all zero.
    """
    found = []
    for piece in statistics.pieces:
        lengths = piece.to(statistics.device).norm(dim=1)
        scales = 1 / lengths.clamp_min(TINY)
        found.append((scales, (lengths * scales).square() / -2))
    return found


def _rows(pieces: list[Tensor], places: Tensor) -> Tensor:
    """The rows at `places` of the pieces laid end to end."""
    rows = pieces[0].new_zeros(len(places), pieces[0].shape[1])
    at = places.to(rows.device)
    for piece in pieces:
        inside = (at >= 0) & (at < len(piece))
        rows = piece[at.clamp(0, len(piece) - 1)].where(inside[:, None], rows)
        at = at - len(piece)
    return rows.to(places.device)
