"""A plug-in's loss may leave the head alone, as a contrastive one does. It is then fitted afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from fastood.data.subset import Subset
from fastood.evaluation.store import FeatureStore
from fastood.methods import Method
from fastood.models.classifier import Classifier
from fastood.system.registry import is_built_in
from fastood.system.seeds import Stream, generator

PROBE_IMAGES = 50_000
PROBE_ITERATIONS = 200


class HeadMonitor:
    """Notes whether a loss has given the head a gradient, or has written into it."""

    def __init__(self, classifier: Classifier, method: Method) -> None:
        # Built-in losses always train the head, and a head that its factory froze is meant to stay.
        trainable = [each for each in classifier.head.parameters() if each.requires_grad]
        self._parameters = [] if is_built_in(type(method)) else trainable
        self._trained = torch.zeros((), dtype=torch.bool, device=classifier.device)

    @property
    def trained(self) -> bool:
        """Whether it has since the last reset. For a plug-in's loss, this waits for the device."""
        return not self._parameters or bool(self._trained)

    def reset(self, trained: bool = False) -> None:
        self._trained.fill_(trained)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Goes around a batch's forward and backward passes."""
        before = [each.detach().clone() for each in self._parameters]
        yield
        for parameter, old in zip(self._parameters, before, strict=True):
            self._trained |= (parameter != old).any()
            if parameter.grad is not None:
                self._trained |= parameter.grad.any()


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
