"""A researcher's file, written against the public names alone. Tests copy it or name it under `plugins`."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import fastood


@fastood.register_method
class Centres(fastood.Method):
    name: str = "centres"
    weight: float = 0.01

    def state(self, classes, width):
        return {"centres": nn.Parameter(torch.randn(classes, width)), "typical": torch.zeros(width)}

    def loss(self, forward):
        features, state = forward.features["clean"], forward.state
        with torch.no_grad():
            state.typical.lerp_(features.mean(0), 0.1)
        own = forward.targets["clean"] @ state.centres + state.typical.clone()
        return super().loss(forward) | {"centre": self.weight * (features - own).square().sum(1).mean()}


@fastood.register_method
class TwoCrops(fastood.Method):
    name: str = "two_crops"

    def views(self):
        return {fastood.View("clean"): 0.5, fastood.View("clean", joined=True): 0.5}

    def state(self, classes, width):
        return {"projection": nn.Linear(width, 8)}

    def loss(self, forward):
        first, second = (F.normalize(forward.state.projection(each)) for each in forward.features.values())
        pairs = torch.arange(len(first), device=first.device)
        return super().loss(forward) | {"contrast": F.cross_entropy(first @ second.T / 0.5, pairs)}


@fastood.register_method
class Warming(fastood.Method):
    name: str = "warming"

    def state(self, classes, width):
        return {
            "late": nn.Linear(width, 2),
            "batches": torch.zeros(()),
            "queue": torch.zeros(0, width),
            "least": torch.full((2,), torch.inf),
        }

    def loss(self, forward):
        features, state, terms = forward.features["clean"], forward.state, super().loss(forward)
        state.batches += 1
        state.queue = torch.cat([state.queue, features.detach()])[-40:]
        if state.batches > 3:
            strength = np.random.beta(1, 1) * random.random()
            terms["late"] = strength * state.late(features - state.queue.mean(0)).square().mean()
        return terms


def fit_medians(training):
    features, labels = (torch.cat(each) for each in zip(*((o.features, y) for o, y in training), strict=True))
    share = training.settings.quantile_share
    return {
        "middles": torch.stack([features[labels == c].quantile(share, 0) for c in range(training.classes)])
    }


@fastood.register_score(
    "quantile", settings={"quantile_share": 0.5}, grid={"quantile_share": [0.25, 0.5]}, fit=fit_medians
)
def quantile(outputs):
    return -torch.cdist(outputs.features, outputs.fitted["middles"]).amin(1)


@fastood.register_score("nearest_mean", needs="moments")
def nearest_mean(outputs):
    return -torch.cdist(outputs.features, outputs.training.means).amin(1)


def noisy(images):
    return images + 0.05 * torch.randn_like(images)
