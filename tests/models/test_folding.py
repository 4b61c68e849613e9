from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from fastood.models.building import build_classifier
from fastood.models.classifier import Classifier
from fastood.models.folding import for_scoring
from fastood.models.single_pass import SinglePass


@pytest.mark.parametrize("name", ["small-cnn", "resnet18-cifar", "resnet18"])
def test_folding_removes_batch_norm_and_keeps_the_logits(name):
    torch.manual_seed(0)
    classifier, images = build_classifier(name, 3, (16, 16)), torch.randn(4, 3, 16, 16)
    classifier(images * 2 + 1)  # Gives BatchNorm statistics to fold.
    folded = for_scoring(classifier, (16, 16), torch.device("cpu"))
    assert classifier.training and not any(isinstance(each, nn.BatchNorm2d) for each in folded.modules())
    torch.testing.assert_close(folded(images), classifier.eval()(images), atol=1e-4, rtol=1e-4)


class OwnConvolution(nn.Conv2d):
    def forward(self, images):
        return nn.functional.conv2d(images, 2 * self.weight)


def own_layers():
    layers = OwnConvolution(3, 5, 2), nn.BatchNorm2d(5), nn.GELU(), OwnConvolution(5, 4, 3)
    return Classifier(nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten()), nn.Linear(4, 3))


@pytest.mark.parametrize("name", ["small-cnn", "fast-cnn", "own"])
def test_early_features_are_of_what_the_second_convolution_gets(name):
    torch.manual_seed(0)
    classifier = own_layers() if name == "own" else build_classifier(name, 3, (32, 32))
    images, inputs = torch.randn(4, 3, 32, 32), []
    found = SinglePass(classifier, (32, 32), (1, 1, 1), torch.device("cpu"), extras=["early_features"])(
        images, (10, 0.1)
    )
    second = [each for each in classifier.modules() if isinstance(each, nn.Conv2d)][1]
    second.register_forward_pre_hook(lambda _, given: inputs.append(given[0].detach().flatten(2)))
    classifier.eval()(images)
    expected = torch.cat([inputs[0].mean(2), inputs[0].std(2, correction=0)], 1)
    torch.testing.assert_close(found["early_features"], expected, atol=1e-4, rtol=1e-4)


def test_another_thread_s_network_works_while_one_is_folded():
    other, images, seen = nn.Sequential(nn.Linear(2, 2)), torch.ones(1, 2), []

    class Waiting(nn.Module):
        def forward(self, maps):
            with ThreadPoolExecutor(1) as thread:
                seen.append(thread.submit(other, images))
            return maps

    classifier = build_classifier("small-cnn", 3, (16, 16))
    classifier.backbone.append(Waiting())
    folded = for_scoring(classifier, (16, 16), torch.device("cpu"))
    assert not any(isinstance(each, nn.BatchNorm2d) for each in folded.modules())
    assert seen and all(torch.equal(each.result(), other(images)) for each in seen)
