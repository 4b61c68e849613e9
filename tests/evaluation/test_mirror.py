"""`eval.mirror`, against a network that is given both views by hand."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

import fastood
from fastood.models.classifier import Classifier
from fastood.models.single_pass import SinglePass
from tests.support import random_images, toy_recipe

CPU = torch.device("cpu")


class BothViews(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, images):
        return (self.backbone(images) + self.backbone(images.flip(3))) / 2


def test_every_pass_sees_both_views():
    backbone, head = nn.Sequential(nn.Flatten(), nn.Linear(108, 7), nn.Tanh()), nn.Linear(7, 3)
    images, settings = torch.randn(5, 3, 6, 6), ((6, 6), (1, 1, 1), CPU)
    ours = SinglePass(Classifier(backbone, head), *settings, mirror=True)
    theirs = SinglePass(Classifier(BothViews(backbone), head), *settings)
    torch.testing.assert_close(ours(images, (1, 0.1)), theirs(images, (1, 0.1)))


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_a_run_and_its_detector_give_the_mean_of_both_views_logits(run, cli):
    images, plain = random_images(23, 4), fastood.Detector.load(run, "cpu")
    features = (plain.embed(images) + plain.embed(images[:, :, ::-1].copy())) / 2
    expected = plain.classifier.head(torch.from_numpy(features)).logsumexp(1).detach().numpy()
    assert cli("eval", run, "eval.mirror=true", "eval.scores=[energy]").status == 0
    table = np.load(run / "scores.npz")
    np.testing.assert_allclose(table["energy"][table["set"] == "noise"], expected, atol=1e-3)
    np.testing.assert_allclose(fastood.Detector.load(run).score(images)["energy"], expected, atol=1e-3)


def test_it_does_not_change_what_a_frozen_backbone_s_head_learns(data, trained, tmp_path):
    heads = []
    for mirror in ("false", "true"):
        settings = f"model={{init: {trained}, freeze: true}}", "data.augment={pad: 0, flip: false}"
        fastood.fit(toy_recipe(data, f"output={tmp_path / mirror}", *settings, f"eval.mirror={mirror}"))
        heads.append(fastood.Detector.load(tmp_path / mirror).classifier.head.weight)
    torch.testing.assert_close(*heads, rtol=0, atol=0)
