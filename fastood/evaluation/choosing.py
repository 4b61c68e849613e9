"""Which score tells a new kind from the known ones, judged without any test image."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastood.evaluation.linear_probe import new_linear_head
from fastood.metrics.ood import detection_metrics
from fastood.metrics.thresholds import threshold_for
from fastood.scores.registry import KERNEL_HEAD
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer

# What `auto` chooses among, beside eval.scores. The first is taken where nothing can be tried.
CANDIDATES = ("energy_knn", "energy", "knn", "mahalanobis_norm", "rmds_norm", "msp")
ACCEPTS = (0.8, 0.9, 0.95, 0.99)
OTHER_ACCEPTS = (0.01, 0.3, 0.5, 0.7, 0.85, 0.93, 0.97, 0.98, 1.0)  # So that any other can be interpolated.
FOLDS = 5
MIN_CLASSES = 3  # With one left out, a classifier needs two.
MAX_IMAGES = 20_000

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
            is_caught = novel[best] < threshold_for(known[best], 1 - accept)
            shares += [float(is_caught[kinds == kind].mean()) for kind in np.unique(kinds)]
        spread = {"low": min(shares), "high": max(shares)} if len(shares) > 1 else {}
        return {"accept": accept, "caught": float(np.mean(shares)), **spread}

    shares = {"shares": list(map(catch, ACCEPTS)), "other_shares": list(map(catch, OTHER_ACCEPTS))}
    return {"basis": basis, "score": best, "aurocs": aurocs} | shares


def left_out_trials(
    scorer: Scorer, names: Sequence[str], training: LabelledFeatures, validation: Labelled, seed: int
) -> Iterator[Trial]:
    """Some classes at a time play new kinds. The head is fitted anew: the run's has learnt them."""
    features, labels = _sample(training)
    for kept in kept_classes(labels):
        is_known = torch.isin(validation[1], kept)
        if is_known.all() or not is_known.any():
            continue
        own_training, own_validation = among(kept, (features, labels)), among(kept, validation)
        trial = scorer.clone(names, head=new_linear_head(*own_training, len(kept), scorer.device))
        trial.fit(KnownImages(LabelledFeatures.of(*own_training), LabelledFeatures.of(*own_validation), seed))
        known, novel = ({"features": validation[0][rows]} for rows in (is_known, ~is_known))
        yield Trial(trial.score(known), trial.score(novel), validation[1][~is_known].numpy())


def kept_classes(labels: Tensor) -> Iterator[Tensor]:
    classes = labels.unique()
    for fold in range(min(FOLDS, len(classes)) if len(classes) >= MIN_CLASSES else 0):
        yield classes[torch.arange(len(classes)) % FOLDS != fold]


def _auroc(known: np.ndarray, novel: np.ndarray) -> float:
    return detection_metrics(known, novel)["auroc"] if np.isfinite(np.r_[known, novel]).all() else 0.0


def _sample(images: LabelledFeatures) -> Labelled:
    step = math.ceil(images.count / MAX_IMAGES)
    parts = [(each["features"][::step].clone(), labels[::step]) for each, labels in images.chunks()]
    return torch.cat([features for features, _ in parts]), torch.cat([labels for _, labels in parts])


def among(classes: Tensor, images: Labelled) -> Labelled:
    """The images of `classes`, labelled by their positions in it."""
    rows = torch.isin(images[1], classes)
    return images[0][rows], torch.searchsorted(classes, images[1][rows])
