"""A linear head that is fitted to a finished backbone's features."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastood.evaluation.features import FeatureStore
from fastood.models.classifier import Classifier
from fastood.system.seeds import Stream, generator

PROBE_IMAGES = 50_000
PROBE_ITERATIONS = 200


def fit_linear_probe(store: FeatureStore, seed: int) -> None:
    """Makes the head a logistic regression on the features of training images. Every rank calls this."""
    train = store.splits.train
    sample = train[np.sort(generator(seed, Stream.BANK).permutation(len(train))[:PROBE_IMAGES])]
    features = [each["features"] for each in store.collect("training images", sample)]
    labels = torch.from_numpy(store.splits.targets(sample))
    penalty = 1 / (2 * len(labels))  # As scikit-learn's C=1.
    store.ranks.on_first(lambda: fit_logistic(store.classifier, torch.cat(features), labels, penalty))
    store.ranks.copy_from_first(store.classifier.head.parameters())


def new_linear_head(features: Tensor, labels: Tensor, classes: int, device: torch.device) -> nn.Linear:
    """A quick logistic regression, which is the same at any scale of the features."""
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        head = nn.Linear(features.shape[1], classes).to(device)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        penalty = 1e-3 * features.var(0, correction=0).mean().item()
        classifier = Classifier(nn.Identity(), head)
        fit_logistic(classifier, features.clone(), labels.clone(), penalty, iterations=60)
    return head


def fit_logistic(
    classifier: Classifier,
    features: Tensor,
    labels: Tensor,
    penalty: float,
    iterations: int = PROBE_ITERATIONS,
) -> None:
    """In torch, since a factory's head may lack a bias or have parametrised weights."""
    features, labels = features.to(classifier.device), labels.to(classifier.device)
    head = classifier.head.eval()
    parameters = [each for each in head.parameters() if each.requires_grad]
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(classifier.logits(features), labels) + penalty * head.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    optimizer.zero_grad()
