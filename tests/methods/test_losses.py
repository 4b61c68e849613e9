import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fastood
from fastood.methods.registry import METHODS
from fastood.models.classifier import Classifier
from fastood.training.objective import Objective
from tests.support import KNOWN, toy_recipe

K = 5


def expected_loss(name, z, y, other, lam):
    """Each paper's formula, from hard labels. `z` holds the logits by view."""

    def to_uniform(logits):
        return (logits.logsumexp(1) - logits.mean(1)).mean()

    def mixed_labels():
        return lam * F.cross_entropy(z["in_in"], y) + (1 - lam) * F.cross_entropy(z["in_in"], other)

    def mixoe():
        softened = lam * F.cross_entropy(z["in_out"], y) + (1 - lam) * to_uniform(z["in_out"])
        return F.cross_entropy(z["clean"], y) + 3 * softened

    def energy():
        inside, outside = (-z[view].exp().sum(1).log() for view in ("clean", "outlier"))
        margins = (F.relu(inside + 25) ** 2).mean() + (F.relu(-7 - outside) ** 2).mean()
        return F.cross_entropy(z["clean"], y) + 0.1 * margins

    return {
        "erm": lambda: F.cross_entropy(z["clean"], y),
        "inter_mixup": mixed_labels,
        "intra_mixup": lambda: F.cross_entropy(z["in_in"], y),
        "oe": lambda: F.cross_entropy(z["clean"], y) + 0.5 * to_uniform(z["outlier"]),
        "energy": energy,
        "mixoe": mixoe,
        "regmixup": lambda: (F.cross_entropy(z["clean"], y) + mixed_labels()) / 2,
        "logitnorm": lambda: F.cross_entropy(z["clean"] / (z["clean"].norm(dim=1)[:, None] + 1e-7) / 0.04, y),
        "t2fnorm": lambda: F.cross_entropy(z["clean"], y),  # Its logits are tested below.
        "ternary_mixoe": lambda: mixoe() + 5 * mixed_labels(),
        "composed": lambda: mixoe() + 5 * F.cross_entropy(z["in_in"], y) + 0.7 * to_uniform(z["outlier"]),
    }[name]()


@pytest.mark.parametrize("name", [*METHODS, "composed"])
def test_loss_and_gradient_match_the_formula(name):
    weights = {"beta": 3, "gamma": 5}
    keys = {
        "mixoe": {"beta": 3},
        "ternary_mixoe": weights,
        "composed": weights | {"in_in": "same_class", "oe_weight": 0.7},
    }
    method = METHODS["ternary_mixoe" if name == "composed" else name](**keys.get(name, {}))
    random, lam = torch.Generator().manual_seed(0), 0.3
    y, other = torch.randint(K, (2, 9), generator=random)
    one_hot = torch.eye(K, dtype=torch.float64)
    logits = {
        view.name: (15 * torch.randn(9 * view.rows_per_image, K, generator=random).double()).requires_grad_()
        for view in method.views()
    }
    same_class = name in ("intra_mixup", "composed")
    targets = {
        "clean": one_hot[y],
        "in_in": one_hot[y] if same_class else lam * one_hot[y] + (1 - lam) * one_hot[other],
        "in_out": lam * one_hot[y] + (1 - lam) / K,
        "outlier": torch.full((1, K), 1 / K, dtype=torch.float64),
    }
    loss, expected = sum(method.terms(logits, targets).values()), expected_loss(name, logits, y, other, lam)
    torch.testing.assert_close(loss, expected)
    leaves = list(logits.values())
    torch.testing.assert_close(torch.autograd.grad(loss, leaves), torch.autograd.grad(expected, leaves))


@pytest.mark.parametrize(
    ("overrides", "mix", "alpha"),
    [
        (["method.name=inter_mixup"], "linear", 1),
        (["method.name=intra_mixup", "method.mix=cut"], "cut", 1),
        (["method.name=mixoe"], "either", 2),
        (["method.name=mixoe", "method.mix=linear"], "linear", 1),
        (["method.name=mixoe", "method.mix=linear", "method.alpha=3"], "linear", 3),
        (["method.name=ternary_mixoe"], "either", 2),
    ],
)
def test_mixing_defaults(data, overrides, mix, alpha):
    mixings = [view.mixing for view in toy_recipe(data, *overrides).method.views() if view.mixing]
    assert {(each.mix, each.alpha) for each in mixings} == {(mix, alpha)}


@pytest.mark.parametrize(
    ("overrides", "sizes"),
    [
        (["method.name=oe"], [48]),
        (["method.name=energy"], [48]),
        (["method.name=regmixup"], [32]),
        (["method.name=mixoe"], [32]),
        (["method.name=ternary_mixoe"], [48]),
        (["method.name=ternary_mixoe", "method.oe_weight=1"], [64]),
        (["method.name=regmixup", "method.passes=each"], [16, 16]),
        (["method.name=mixoe", "method.passes=each"], [16, 16]),
        (["method.name=ternary_mixoe", "method.passes=each"], [16, 16, 16]),
        (["method.name=ternary_mixoe", "method.passes=each", "method.oe_weight=1"], [32, 16, 16]),
    ],
)
def test_the_views_go_through_the_network_in_these_passes(data, overrides, sizes):
    recipe, seen = toy_recipe(data, *overrides), []
    classifier = Classifier(nn.Flatten(), nn.Linear(300, 4))
    classifier.backbone.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    batch = next(fastood.Loader(recipe).epoch(0))
    Objective(classifier, recipe.method)(batch.images, batch.targets, batch.views)
    assert seen == sizes


def test_the_composed_in_in_view_takes_classmates(data):
    recipe = toy_recipe(data, "method.name=ternary_mixoe", "method.in_in=same_class")
    for batch in fastood.Loader(recipe).epoch(0):
        assert batch.targets[batch.views["in_in"]].equal(batch.targets[batch.views["clean"]])


def test_t2fnorm_trains_and_classifies_on_unit_features_and_scores_on_plain_ones(data, tmp_path):
    recipe = toy_recipe(data, f"output={tmp_path}", "method.name=t2fnorm", "eval.scores=t2fnorm")
    fastood.fit(recipe)
    network, table = fastood.Detector.load(tmp_path, "cpu").classifier, np.load(tmp_path / "scores.npz")
    batch = next(fastood.Loader(recipe).test("noise"))
    with torch.no_grad():
        h, head = network.features(batch.images), network.head
        trained_logits = head(F.normalize(h) / 0.1)
        loss = Objective(network, recipe.method)(batch.images, batch.targets, batch.views)["clean"]
        score = head(h / 0.1).softmax(1).amax(1)
    torch.testing.assert_close(loss, F.cross_entropy(trained_logits, batch.targets))
    rows = table["set"] == "noise"
    assert table["prediction"][rows].tolist() == [KNOWN[at] for at in trained_logits.argmax(1)]
    np.testing.assert_allclose(
        table["t2fnorm"][rows], score, atol=1e-2 if torch.cuda.is_available() else 1e-4
    )


@pytest.mark.parametrize(
    "name",
    [
        "aircraft/split1/ternary_mixoe",
        "ships/mixoe_linear",
        "openood/cifar10/mixoe",
        "groceries/mixoe_cut",
    ],
)
def test_the_papers_recipes_keep_their_way(name):
    method = fastood.Recipe.from_yaml(name).method
    assert (method.passes, method.lambda_per) == ("each", "batch")
