"""Which score tells a new kind from the known ones, judged without any test image."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastood.evaluation.metrics import detection_metrics
from fastood.scores.cuts import cut_below, gate_count
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer

# What `auto` chooses among, beside eval.scores. The first is taken where nothing can be tried.
CANDIDATES = ("energy_knn", "energy", "knn", "mahalanobis_norm", "rmds_norm", "msp")
ACCEPTS = (0.8, 0.9, 0.95, 0.99)
FOLDS = 5
MIN_CLASSES = 3  # With one left out, a classifier needs two.
MAX_IMAGES = 20_000
HEAD_DECAY = 1e-3

Labelled = tuple[Tensor, Tensor]  # Features, and labels as columns of the logits.
Trial = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]  # Each score of known images, and of novel ones.


def forecast(trials: Sequence[Trial], basis: str) -> dict[str, Any]:
    """The best score by mean AUROC, and the share of new kinds that it caught at each `accept`."""
    aurocs = {
        name: float(np.mean([_auroc(known[name], novel[name]) for known, novel in trials]))
        for name in trials[0][0]
    }
    best = max(aurocs, key=aurocs.__getitem__)

    def caught(accept: float) -> float:
        cuts = (cut_below(known[best], gate_count(accept, len(known[best]))) for known, _ in trials)
        return float(
            np.mean([np.mean(novel[best] < cut) for (_, novel), cut in zip(trials, cuts, strict=True)])
        )

    shares = [{"accept": accept, "caught": caught(accept)} for accept in ACCEPTS]
    return {"basis": basis, "score": best, "aurocs": aurocs, "shares": shares}


def left_out_trials(
    scorer: Scorer, names: Sequence[str], training: LabelledFeatures, validation: Labelled, seed: int
) -> Iterator[Trial]:
    """Some classes at a time play new kinds. The head is fitted anew: the run's has learnt them."""
    features, labels = _sample(training)
    classes = labels.unique()
    for fold in range(min(FOLDS, len(classes)) if len(classes) >= MIN_CLASSES else 0):
        kept = classes[torch.arange(len(classes)) % FOLDS != fold]
        is_known = torch.isin(validation[1], kept)
        if is_known.all() or not is_known.any():
            continue
        own_training, own_validation = _among(kept, (features, labels)), _among(kept, validation)
        trial = scorer.clone(names, head=_fitted_head(*own_training, len(kept), scorer.device))
        trial.fit(KnownImages(LabelledFeatures.of(*own_training), LabelledFeatures.of(*own_validation), seed))
        known, novel = ({"features": validation[0][rows]} for rows in (is_known, ~is_known))
        yield trial.score(known), trial.score(novel)


def _auroc(known: np.ndarray, novel: np.ndarray) -> float:
    return detection_metrics(known, novel)["auroc"] if np.isfinite(np.r_[known, novel]).all() else 0.0


def _sample(images: LabelledFeatures) -> Labelled:
    step = -(-images.count // MAX_IMAGES)
    parts = [(each["features"][::step].clone(), labels[::step]) for each, labels in images.stretches()]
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
