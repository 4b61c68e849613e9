"""Winograd's convolutions against torch's own in float64."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fastood.models.fast_cnn import PooledConvolution
from fastood.training.winograd import WinogradConvolutions


def operators_of(layer, maps):
    with WinogradConvolutions():
        out = layer(maps)
    names, nodes = [], [out.grad_fn]
    while nodes:
        names.append(type(node := nodes.pop()).__name__)
        nodes += [earlier for earlier, _ in node.next_functions if earlier]
    return out, " ".join(names)


@pytest.mark.parametrize("kind", [nn.Conv2d, PooledConvolution])
@pytest.mark.parametrize(
    ("count", "inputs", "outputs", "height", "width"),
    [(49, 8, 8, 3, 3), (5, 24, 40, 15, 13), (1, 16, 8, 31, 50), (13, 8, 24, 8, 6)],
)
def test_outputs_and_gradients_are_torch_s(kind, count, inputs, outputs, height, width):
    torch.manual_seed(0)
    layer = kind(inputs, outputs, 3, padding=1, bias=kind is nn.Conv2d)
    maps = torch.randn(count, inputs, height, width, requires_grad=True)
    out, operators = operators_of(layer, maps)
    assert "fastood_convolve" in operators
    given = [maps, *layer.parameters()]
    exact = [each.detach().double().requires_grad_() for each in given]
    expected = F.conv2d(*exact, padding=1)
    slopes = torch.randn_like(out)
    if kind is PooledConvolution:
        # Where two of a square nearly tie, rounding may choose either.
        squares = expected.detach().unfold(2, 2, 2).unfold(3, 2, 2).flatten(4).topk(2).values
        slopes *= squares[..., 0] - squares[..., 1] > 1e-3
        expected = F.max_pool2d(expected, 2)
    ours = out, *torch.autograd.grad(out, given, slopes)
    theirs = expected, *torch.autograd.grad(expected, exact, slopes.double())
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).abs().max() < 1e-4 * other.abs().max()


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"kernel_size": 1}, {"out_channels": 12}],
    ids=str,
)
def test_other_convolutions_are_left_to_torch(options):
    layer = nn.Conv2d(**{"in_channels": 16, "out_channels": 16, "kernel_size": 3, "padding": 1} | options)
    out, operators = operators_of(layer, maps := torch.randn(8, 16, 12, 12))
    assert "fastood" not in operators and out.equal(layer(maps))
