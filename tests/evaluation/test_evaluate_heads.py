"""`fastood.evaluate` of networks that end in a cosine head, or in none."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from torch import nn
from torch.nn import functional as F

import fastood
from tests.support import KNOWN, toy_recipe

pytestmark = pytest.mark.cpu


def encoder(width=9, last=nn.Tanh):
    return nn.Sequential(nn.Flatten(), nn.Linear(300, width), last())


class WithHead(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.encoder, self.layer, self.head = encoder(), nn.Linear(9, 4, bias=False), head

    def forward(self, images):
        return self.head(self.encoder(images), self.layer)


HEADS = {
    "linear function": lambda h, layer: 16 * F.linear(F.normalize(h), F.normalize(layer.weight)),
    "product": lambda h, layer: F.normalize(h) @ F.normalize(layer.weight).T / 0.1,
    "divided afterwards": lambda h, layer: layer(h) / h.norm(dim=1, keepdim=True) / layer.weight.norm(dim=1),
    "similarity": lambda h, layer: 5 * F.cosine_similarity(h[:, None], layer.weight[None], dim=2),
    "temperature": lambda h, layer: layer(h) / 0.3,
}


def outputs_of(network, batches):
    with torch.no_grad():
        return torch.cat([network(batch.images) for batch in batches]).double()


def auroc_on_noise(metrics):
    return next(row["auroc"] for row in metrics["rows"] if (row["known"], row["novel"]) == ("id", "noise"))


def auroc(known, novel):
    return roc_auc_score([1] * len(known) + [0] * len(novel), np.r_[known, novel])


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_a_cosine_head_is_scored_on_its_own_logits(data, head):
    recipe, network = toy_recipe(data, "eval.scores=[energy]"), WithHead(head)
    metrics, loader = fastood.evaluate(network, recipe, KNOWN), fastood.Loader(recipe)
    known, novel = (outputs_of(network, loader.test(name)) for name in ("id", "noise"))
    labels = torch.cat([batch.targets.argmax(1) for batch in loader.test("id")])
    assert metrics["accuracy"] == pytest.approx((known.argmax(1) == labels).double().mean().item())
    assert auroc_on_noise(metrics) == pytest.approx(auroc(known.logsumexp(1), novel.logsumexp(1)), abs=2e-3)


@pytest.mark.parametrize(
    ("width", "last", "options"), [(9, nn.Tanh, {}), (9, nn.Identity, {}), (4, nn.Tanh, {"encoder": True})]
)
def test_a_bare_encoder_gets_the_distance_scores(data, width, last, options):
    plain = "data.val_fraction=0", "data.augment={crop: 10, pad: 0, flip: false}"
    recipe, network = toy_recipe(data, "eval={scores: [knn], knn_k: 3}", *plain), encoder(width, last)
    with torch.inference_mode():
        metrics = fastood.evaluate(network, recipe, **options)
    training = fastood.Loader(data / "train.beton", batch_size=180, shuffle=False, augment={"crop": 10})
    is_known = np.repeat([True, True, False, False, True, True], 30)
    search = NearestNeighbors(n_neighbors=3).fit(F.normalize(outputs_of(network, training))[is_known])
    known, novel = (
        -search.kneighbors(F.normalize(outputs_of(network, fastood.Loader(recipe).test(name))))[0][:, -1]
        for name in ("id", "noise")
    )
    assert auroc_on_noise(metrics) == pytest.approx(auroc(known, novel), abs=2e-3)
    assert metrics["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("make", "overrides", "options", "message"),
    [
        (lambda: encoder(4), [], {}, "pass encoder=True"),
        (lambda: encoder(9, nn.Identity), [], {}, "pass encoder=True"),
        (lambda: encoder(9, lambda: nn.LogSoftmax(1)), [], {}, "no softmax"),
        (encoder, [], {"encoder": False}, "no softmax"),
        (encoder, ["data.train=null"], {}, "Set data.train"),
        (encoder, [], {"save": True}, "Leave `save` out"),
    ],
)
def test_what_is_ambiguous_or_impossible_is_refused(data, make, overrides, options, message):
    with pytest.raises(fastood.InputError, match=message):
        fastood.evaluate(make(), toy_recipe(data, *overrides), **options)
