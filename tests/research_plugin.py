"""Published methods as a researcher would write them, against the public names alone."""

import torch
from torch import nn
from torch.nn import functional as F

import fastood


@fastood.register_method
class Cider(fastood.Method):
    """Ming et al.: embeddings are drawn to their class's prototype, and the prototypes are pushed apart."""

    name: str = "cider"
    temperature: float = 0.1
    momentum: float = 0.9
    compactness: float = 2.0

    def views(self):
        return {fastood.View("clean"): 1.0, fastood.View("clean", joined=True): 1.0}

    def state(self, classes, width):
        projection = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 16))
        return {"projection": projection, "prototypes": F.normalize(torch.randn(classes, 16))}

    def loss(self, forward):
        state = forward.state
        embeddings = F.normalize(state.projection(torch.cat(list(forward.features.values()))))
        targets = torch.cat(list(forward.targets.values()))
        means = F.normalize(targets.T @ embeddings)
        prototypes = F.normalize(self.momentum * state.prototypes + (1 - self.momentum) * means)
        state.prototypes.copy_(prototypes.detach())
        between = (prototypes @ prototypes.T / self.temperature).exp()
        others = (between.sum(1) - between.diagonal()) / (len(between) - 1)
        own = F.cross_entropy(embeddings @ prototypes.detach().T / self.temperature, targets)
        return {"dispersion": others.log().mean(), "compactness": self.compactness * own}


def embed(outputs):
    return F.normalize(outputs.state.projection(outputs.features))


def fit_embeddings(training):
    return {"bank": torch.cat([embed(outputs) for outputs, _ in training])}


@fastood.register_score("embedding_knn", needs="state", fit=fit_embeddings)
def embedding_knn(outputs):
    return -torch.cdist(embed(outputs), outputs.fitted["bank"]).kthvalue(5).values


@fastood.register_score("prototype", needs="state")
def prototype(outputs):
    return (embed(outputs) @ outputs.state.prototypes.T).amax(1)


def to_uniform(logits):
    return logits.logsumexp(1) - logits.mean(1)


@fastood.register_method
class MinedDivOE(fastood.Method):
    """Keeps each outlier's latest loss, and trains on the harder half after a step uphill (Zhu et al.)."""

    name: str = "mined_divoe"

    def views(self):
        return {fastood.View("clean"): 1.0, fastood.View("outlier", outliers=2): 0.0}

    def state(self, classes, width):
        return {"hardness": torch.zeros(0), "gain": torch.zeros(())}

    def loss(self, forward):
        state, losses = forward.state, to_uniform(forward.logits["outlier"]).detach()
        if not len(state.hardness):
            state.hardness = losses.new_full([forward.counts["outlier"]], -1.0)
        state.hardness[forward.indices["outlier"]] = losses
        images = forward.images["outlier"][losses.topk(len(losses) // 2).indices].requires_grad_()
        before = to_uniform(forward.network.eval()(images)).mean()
        (slope,) = torch.autograd.grad(before, images)
        after = to_uniform(forward.network(images.detach() + 0.01 * slope.sign())).mean()
        state.gain.copy_(after.detach() - before.detach())
        return super().loss(forward) | {"extrapolated": 0.5 * after}
