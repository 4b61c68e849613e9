"""Which score tells a new kind from the known ones, judged without any test image."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fastood.metrics.ood import detection_metrics
from fastood.scores.cuts import cut_below, gate_count
from fastood.scores.kernel import head_score
from fastood.scores.kernel_head import BLOCK, fit_kernel_head
from fastood.scores.registry import KERNEL_HEAD
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer
from fastood.system.seeds import Stream, generator

# What `auto` chooses among, beside eval.scores. The first is taken where nothing can be tried.
CANDIDATES = ("energy_knn", "energy", "knn", "mahalanobis_norm", "rmds_norm", "msp")
ACCEPTS = (0.8, 0.9, 0.95, 0.99)
FOLDS = 5
MIN_CLASSES = 3  # With one left out, a classifier needs two.
MAX_IMAGES = 20_000
KERNEL_IMAGES, KERNEL_IMAGES_A_CLASS = 1000, 10  # Its trials take a sample of the larger number.
HEAD_DECAY = 1e-3

Labelled = tuple[Tensor, Tensor]  # Features, and labels as columns of the logits.
Scores = dict[str, np.ndarray]


class Trial(NamedTuple):
    known: Scores
    novel: Scores
    kinds: np.ndarray  # Of the novel images.


def forecast(trials: Sequence[Trial], basis: str) -> dict[str, Any]:
    """The best score by mean AUROC, and the share of new kinds that it caught at each `accept`."""
    aurocs = {
        name: float(np.mean([_auroc(each.known[name], each.novel[name]) for each in trials]))
        for name in trials[0].known
    }
    best = max(aurocs, key=aurocs.__getitem__)
    # The kernel head sets its thresholds on more images, so another must lead by an AUROC's largest error.
    fewest = min(sum(len(each.known[best]) for each in trials), sum(len(each.kinds) for each in trials))
    if KERNEL_HEAD in aurocs and aurocs[best] - aurocs[KERNEL_HEAD] < 0.5 / fewest**0.5:
        best = KERNEL_HEAD

    def catch(accept: float) -> dict[str, float]:
        shares = []
        for known, novel, kinds in trials:
            is_caught = novel[best] < cut_below(known[best], gate_count(accept, len(known[best])))
            shares += [float(is_caught[kinds == kind].mean()) for kind in np.unique(kinds)]
        spread = {"low": min(shares), "high": max(shares)} if len(shares) > 1 else {}
        return {"accept": accept, "caught": float(np.mean(shares)), **spread}

    return {"basis": basis, "score": best, "aurocs": aurocs, "shares": list(map(catch, ACCEPTS))}


def left_out_trials(
    scorer: Scorer, names: Sequence[str], training: LabelledFeatures, validation: Labelled, seed: int
) -> Iterator[Trial]:
    """Some classes at a time play new kinds. The head is fitted anew: the run's has learnt them."""
    features, labels = _sample(training)
    for kept in _kept_classes(labels):
        is_known = torch.isin(validation[1], kept)
        if is_known.all() or not is_known.any():
            continue
        own_training, own_validation = _among(kept, (features, labels)), _among(kept, validation)
        trial = scorer.clone(names, head=_fitted_head(*own_training, len(kept), scorer.device))
        trial.fit(KnownImages(LabelledFeatures.of(*own_training), LabelledFeatures.of(*own_validation), seed))
        known, novel = ({"features": validation[0][rows]} for rows in (is_known, ~is_known))
        if trial.left_out:
            known |= trial.left_out.of(slice(len(own_training[1]), None))
        yield Trial(trial.score(known), trial.score(novel), validation[1][~is_known].numpy())


def kernel_trials(images: Labelled, groups: np.ndarray, seed: int, device: torch.device) -> Iterator[Trial]:
    """As `left_out_trials` for the kernel head alone, which needs no validation images."""
    most = max(KERNEL_IMAGES, KERNEL_IMAGES_A_CLASS * len(images[1].unique()))
    rows = np.sort(generator(seed, Stream.BANK).permutation(len(groups))[:most])
    features, labels, groups = images[0][rows], images[1][rows], groups[rows]
    for kept in _kept_classes(labels):
        is_known = torch.isin(labels, kept)
        own = _among(kept, (features, labels))
        head, left_out = fit_kernel_head(*own, len(kept), groups[is_known.numpy()], seed, device)
        novel = [head_score(*head(block.to(device))).cpu() for block in features[~is_known].split(BLOCK)]
        yield Trial(
            {KERNEL_HEAD: left_out.scores()[KERNEL_HEAD][left_out.like_fresh]},
            {KERNEL_HEAD: torch.cat(novel).numpy()},
            labels[~is_known].numpy(),
        )


def _kept_classes(labels: Tensor) -> Iterator[Tensor]:
    classes = labels.unique()
    for fold in range(min(FOLDS, len(classes)) if len(classes) >= MIN_CLASSES else 0):
        yield classes[torch.arange(len(classes)) % FOLDS != fold]


def _auroc(known: np.ndarray, novel: np.ndarray) -> float:
    return detection_metrics(known, novel)["auroc"] if np.isfinite(np.r_[known, novel]).all() else 0.0


def _sample(images: LabelledFeatures) -> Labelled:
    step = math.ceil(images.count / MAX_IMAGES)
    parts = [(each["features"][::step].clone(), labels[::step]) for each, labels in images.chunks()]
    return torch.cat([features for features, _ in parts]), torch.cat([labels for _, labels in parts])


def _among(classes: Tensor, images: Labelled) -> Labelled:
    """The images of `classes`, labelled by their positions in it."""
    rows = torch.isin(images[1], classes)
    return images[0][rows], torch.searchsorted(classes, images[1][rows])


def _fitted_head(features: Tensor, labels: Tensor, classes: int, device: torch.device) -> nn.Linear:
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        head = nn.Linear(features.shape[1], classes).to(device)
        nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
        features, labels = features.to(device, copy=True), labels.to(device, copy=True)
        decay = HEAD_DECAY * features.var(0).mean()  # The same fit at any scale of the features.
        optimizer = torch.optim.LBFGS(head.parameters(), max_iter=60, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = nn.functional.cross_entropy(head(features), labels) + decay * head.weight.square().sum()
            value.backward()
            return value.detach()

        optimizer.step(loss)
    return head
