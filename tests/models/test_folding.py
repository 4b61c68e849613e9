import pytest
import torch
from torch import nn

from fastood.models.building import build_classifier
from fastood.models.folding import for_scoring


@pytest.mark.parametrize("name", ["small-cnn", "resnet18-cifar", "resnet18"])
def test_folding_removes_batch_norm_and_keeps_the_logits(name):
    torch.manual_seed(0)
    classifier, images = build_classifier(name, 3, (16, 16)), torch.randn(4, 3, 16, 16)
    classifier(images * 2 + 1)  # Gives BatchNorm statistics to fold.
    folded = for_scoring(classifier, (16, 16), torch.device("cpu"))
    assert classifier.training and not any(isinstance(each, nn.BatchNorm2d) for each in folded.modules())
    torch.testing.assert_close(folded(images), classifier.eval()(images), atol=1e-4, rtol=1e-4)
