"""The temperature at which the class probabilities are as often right as they say (Guo et al.)."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy

from fastood.models.classifier import CHUNK_LOGITS, Classifier

TEMPERATURES = 0.01, 100.0


def class_temperature(classifier: Classifier, features: Tensor, labels: Tensor) -> float:
    step = math.ceil(len(features) * classifier.head.out_features / CHUNK_LOGITS)
    with torch.no_grad():
        logits = classifier.logits(features[::step].to(classifier.device)).cpu().double()
    return best_temperature(logits, labels[::step])


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    def loss(log_temperature: float) -> float:
        # Platt's targets: n images that are all right promise no more than (n + 1) / (n + 2).
        smoothing = 1 / (len(labels) + 2) / (1 - 1 / max(logits.shape[1], 2))
        return cross_entropy(logits / math.exp(log_temperature), labels, label_smoothing=smoothing).item()

    return math.exp(minimize_scalar(loss, bounds=tuple(map(math.log, TEMPERATURES)), method="bounded").x)
