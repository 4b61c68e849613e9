"""A linear head that is fitted to a finished backbone's features."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from fastood.data.subset import Subset
from fastood.evaluation.features import FeatureStore
from fastood.models.classifier import Classifier
from fastood.system.seeds import Stream, generator

PROBE_IMAGES = 50_000
PROBE_ITERATIONS = 200


def fit_linear_probe(store: FeatureStore, seed: int) -> None:
    """Makes the head a logistic regression on the features of training images. Every rank calls this."""
    train = store.splits.train
    indices = generator(seed, Stream.BANK).permutation(train.indices)[:PROBE_IMAGES]
    indices.sort()
    sample = Subset(train.beton, indices)
    features: list[Tensor] = []
    store.visit("training images", sample, lambda each: features.append(each["features"]))
    labels = torch.from_numpy(store.splits.targets(sample))
    store.ranks.on_first(partial(_fit_head, store.classifier, features, labels))
    store.ranks.copy_from_first(store.classifier.head.parameters())


def _fit_head(classifier: Classifier, chunks: list[Tensor], labels: Tensor) -> None:
    """In torch, since a factory's head may lack a bias or have parametrised weights."""
    features = torch.cat(chunks).to(classifier.device)
    labels = labels.to(classifier.device)
    head = classifier.head.eval()
    parameters = [each for each in head.parameters() if each.requires_grad]
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=PROBE_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(classifier.logits(features), labels)
        loss = loss + head.weight.square().sum() / (2 * len(labels))  # As scikit-learn's C=1.
        loss.backward()
        return loss

    optimizer.step(closure)
    optimizer.zero_grad()
