"""AdaSCALE against its paper's steps, an image at a time; and the names that yield to a plug-in's."""

import json

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from torch import nn

import fastood
from fastood.models.classifier import Classifier
from fastood.models.single_pass import SinglePass
from fastood.scores.keys import eval_settings
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer
from tests.support import random_images, toy_recipe

CPU, WIDTH = torch.device("cpu"), 200


def unsteadiness(network, image):
    image = image[None].clone().requires_grad_()
    network(image).max().backward()
    slope, moved = image.grad.flatten(), image.detach().flatten().clone()
    for at in slope.abs().argsort()[: len(slope) // 20]:
        moved[at] += 0.5 * slope[at].sign()
    h, after = (
        network.features(each.view(image.shape))[0].detach().double().numpy() for each in (image, moved)
    )
    order = np.argsort(-h)
    return h, np.maximum(after, 0)[order[:10]].sum() + 10 * np.abs(h - after)[order[:2]].sum()


@pytest.mark.parametrize("odin", [None, (10, 0.01)])
def test_both_variants(odin):
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(3 * 36, WIDTH), nn.GELU())
    network, images = Classifier(backbone, nn.Linear(WIDTH, 4)).eval(), torch.randn(40, 3, 6, 6)
    single_pass = SinglePass(network, (6, 6), (1, 1, 1), CPU)
    usual = LabelledFeatures(30, lambda: [(single_pass(images[:30], None, True), torch.zeros(30).long())])
    scorer = Scorer(["adascale", "adascale_l"], network.head, eval_settings({"adascale_high": 95}), CPU)
    found = scorer.fit(KnownImages(None, usual, 0)).score(single_pass(images[30:], odin, True))

    w, b = (each.detach().double().numpy() for each in network.head.parameters())
    known = np.array([unsteadiness(network, image)[1] for image in images[:30]])
    for at, image in enumerate(images[30:]):
        h, own = unsteadiness(network, image)
        percentile, positive = 60 + (1 - np.mean(known <= own)) * 35, np.sort(np.maximum(h, 0))
        r = positive.sum() / positive[round(WIDTH * percentile / 100) :].sum()
        assert found["adascale"][at] == pytest.approx(logsumexp(w @ (h * np.exp(r)) + b), 1e-4)
        assert found["adascale_l"][at] == pytest.approx(logsumexp(r**2 * (w @ h + b)), 1e-4)


def test_a_run_tunes_it_and_its_detector_gives_its_scores(cli, data, tmp_path):
    keys = "eval.scores=[msp,odin]", "data.augment.crop=null", f"output={tmp_path}/run"
    fastood.fit(toy_recipe(data, *keys))
    tuning = (
        "eval.tune=true",
        "data.val_ood.dark=dark.beton",
        "data.ood.dark=null",
        "eval.grid.adascale_low=[60,99]",
    )
    outcome = cli("eval", tmp_path / "run", "eval.scores=[adascale,odin]", "detector.score=adascale", *tuning)
    assert outcome.status == 0 and "adascale_low" in outcome.out, outcome.err
    table, detector = np.load(tmp_path / "run/scores.npz"), fastood.Detector.load(tmp_path / "run", "cpu")
    agrees = np.isclose(
        detector.score(random_images(23, 4))["adascale"], table["adascale"][table["set"] == "noise"], 1e-3
    )
    assert agrees.mean() > 0.8  # Rounding can change which values are nudged.
    assert "takes a gradient" in cli("export", tmp_path / "run", tmp_path / "out.onnx").err


def test_an_old_run_s_own_score_is_not_taken_for_the_built_in_one_of_that_name(data, cli, tmp_path):
    code = "import fastood\n\n@fastood.register_score('dice')\n"
    (tmp_path / "own_dice.py").write_text(code + "def dice(outputs):\n    return -outputs.logits.amax(1)\n")
    fastood.fit(toy_recipe(data, "detector.score=dice", f"output={tmp_path}/run"))
    file = tmp_path / "run/detector.json"
    old = {"format": 4, "plugins": [f"{tmp_path}/own_dice.py"]}
    file.write_text(json.dumps(json.loads(file.read_text()) | old))
    assert "--trust-code" in cli("eval", tmp_path / "run").err
    with pytest.raises(fastood.InputError, match="trust"):
        fastood.Detector.load(tmp_path / "run")
    with pytest.raises(fastood.InputError, match=r"Give own_dice\.dice another name"):
        fastood.Detector.load(tmp_path / "run", trust_code=True)
