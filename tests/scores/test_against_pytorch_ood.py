"""The scores that pytorch-ood also has must rank images as it does."""

import copy

import pytest
import torch
from pytorch_ood import detector as theirs
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from torch import nn

from fastood.models.backbones import small_cnn
from fastood.models.classifier import Classifier
from fastood.models.single_pass import SinglePass
from fastood.scores.keys import eval_settings
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer

CPU = torch.device("cpu")
KNOWN, WIDTH = 6, 64
STD = (0.2, 0.3, 0.4)
NAMES = (
    *("msp", "msp_t", "energy", "odin", "max_logit", "entropy", "gen", "react", "ash", "scale", "knn"),
    *("mahalanobis", "mahalanobis_norm", "rmds", "rmds_norm", "vim", "fdbd", "nci", "dice", "she", "mcm"),
)


@pytest.fixture(scope="module")
def digits():
    """A network trained on six digits, its training features and labels, and test images of all ten."""
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = (pixels.float().view(-1, 1, 8, 8) / 16 - 0.3) / torch.tensor(STD).view(1, 3, 1, 1)
    train = (labels < KNOWN) & (torch.arange(len(labels)) % 3 > 0)
    known, labels = images[train], labels[train]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = Classifier(small_cnn(), nn.Linear(WIDTH, KNOWN))
        optimiser = torch.optim.SGD(network.parameters(), 0.03, momentum=0.9, weight_decay=5e-4)
        for rows in torch.randint(len(known), (60, 64)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(known[rows]), labels[rows]).backward()
            optimiser.step()
    network.eval().requires_grad_(False)
    assert (network(known).argmax(1) == labels).float().mean() > 0.95
    return network, network.features(known), labels, images[~train]


def our_scores(name, settings, network, train, labels, images):
    odin = (settings.temperature, settings.epsilon) if name == "odin" else None
    scorer = Scorer([name], network.head, settings, CPU)
    scorer.fit(KnownImages(LabelledFeatures.of(train, labels), None, 0))
    return scorer.score(SinglePass(network, (8, 8), STD, CPU)(images, odin))[name]


def their_scores(name, settings, network, train, labels, images, std=STD):
    """Negated, since in pytorch-ood higher means more novel."""
    head, features = network.head, network.features(images)
    if name.endswith("_norm"):
        train, features = nn.functional.normalize(train), nn.functional.normalize(features)

    def of_maps(maps):
        return head(maps.flatten(1))

    of_images = {
        "msp": lambda: theirs.MaxSoftmax(network),
        "msp_t": lambda: theirs.MaxSoftmax(network, t=settings.temperature),
        "energy": lambda: theirs.EnergyBased(network),
        "odin": lambda: theirs.ODIN(network, None, settings.epsilon, settings.temperature, list(std)),
        "max_logit": lambda: theirs.MaxLogit(network),
        "entropy": lambda: theirs.Entropy(network),
        "gen": lambda: theirs.GEN(network, settings.gen_gamma, settings.gen_top),
    }
    shaping = {
        "react": lambda: theirs.ReAct(
            None, of_maps, percentile=settings.react_percentile / 100
        ).fit_feature_maps(train, labels),
        "ash": lambda: theirs.ASH(
            None, of_maps, f"ash-{settings.ash_variant}", settings.ash_percentile / 100
        ),
        "scale": lambda: theirs.SCALE(None, of_maps, settings.scale_percentile / 100),
    }
    of_features = {
        "knn": lambda: theirs.KNN(None, settings.knn_k),
        "mahalanobis": lambda: theirs.Mahalanobis(None),
        "rmds": lambda: theirs.RMD(None),
        "vim": lambda: theirs.ViM(None, settings.vim_dim or head.in_features // 2, head.weight, head.bias),
        "fdbd": lambda: theirs.fDBD(None, head),
        "dice": lambda: theirs.DICE(None, head.weight, head.bias, settings.dice_percentile / 100),
        "she": lambda: theirs.SHE(None, head),
        "nci": lambda: theirs.NCI(None, head, settings.nci_alpha),
    }
    if name == "mcm":
        return -theirs.MCM(None, head.weight, settings.mcm_temperature).predict_features(features)
    if name in of_images:
        return -of_images[name]()(images)
    if name in shaping:
        return -shaping[name]().predict_feature_maps(features[:, :, None, None])
    return -of_features[name.removesuffix("_norm")]().fit_features(train, labels).predict_features(features)


TUNED = [
    ("odin", {"temperature": 1, "epsilon": 0.05}),
    ("odin", {"epsilon": 0.05}),
    ("gen", {"gen_gamma": 0.5, "gen_top": 3}),
    ("react", {"react_percentile": 70}),
    ("ash", {"ash_variant": "b"}),
    ("ash", {"ash_variant": "p"}),
    ("ash", {"ash_percentile": 65}),
    ("scale", {"scale_percentile": 65}),
    ("knn", {"knn_k": 1}),
    ("vim", {"vim_dim": 10}),
    ("nci", {"nci_alpha": 0.01}),
    ("dice", {"dice_percentile": 50}),
    ("mcm", {"mcm_temperature": 0.1}),
]


@pytest.mark.parametrize(("name", "changes"), [(name, {}) for name in NAMES] + TUNED, ids=str)
def test_ranks_agree(digits, name, changes):
    arguments = (name, eval_settings(changes), *digits)
    assert spearmanr(our_scores(*arguments), their_scores(*arguments)).statistic >= 0.999


def test_gen_differs_only_by_the_clamp_on_probabilities(digits):
    network, _, _, images = digits
    logits = 6 * network(images)
    head = copy.deepcopy(network.head)
    head.weight *= 6
    head.bias *= 6
    ours = Scorer(["gen"], head, eval_settings({}), CPU).score({"features": network.features(images)})["gen"]
    clamped = -theirs.GEN.score(logits).numpy()
    p = logits.softmax(1).sort(1).values.numpy()
    free, floored = p[:, 0] > 1e-7, p[:, -2] < 1e-8
    assert free.sum() > 20 and spearmanr(ours[free], clamped[free]).statistic >= 0.999
    assert floored.sum() > 20 and clamped[floored].std() < 1e-6 < ours[floored].std()


@pytest.mark.parametrize("name", ["mahalanobis", "mahalanobis_norm", "rmds", "rmds_norm", "vim"])
def test_ranks_agree_with_dead_features(digits, name):
    network, train, labels, images = digits
    dead = nn.Linear(WIDTH, WIDTH, bias=False).requires_grad_(False)
    dead.weight.copy_((torch.arange(WIDTH) >= 8).diag())
    network = Classifier(nn.Sequential(network.backbone, dead), network.head).eval()
    arguments = (name, eval_settings({}), network, dead(train), labels, images)
    assert spearmanr(our_scores(*arguments), their_scores(*arguments)).statistic >= 0.999
