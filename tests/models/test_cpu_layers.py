"""The CPU's own kernels for layers, against torch's in float64."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fastood.kernels.winograd import TILES
from fastood.methods.mixup import Erm
from fastood.models.classifier import Classifier
from fastood.models.cpu_layers import CpuLayers
from fastood.models.fast_cnn import PooledConvolution, fast_cnn, normalise_and_activate
from fastood.models.fused_layers import Pool
from fastood.models.winograd import convolve
from fastood.training.arithmetic import Arithmetic
from fastood.training.objective import Objective

TOLERANCE = 1e-4


def operators_of(layer, maps):
    with CpuLayers():
        out = layer(maps)
    return out, operators_behind(out)


def operators_behind(out):
    names, nodes = [], [out.grad_fn]
    while nodes:
        names.append(type(node := nodes.pop()).__name__)
        nodes += [earlier for earlier, _ in node.next_functions if earlier]
    return " ".join(names)


def has_a_clear_winner(maps):
    """Where two of a square nearly tie, rounding may choose either."""
    squares = maps.detach().unfold(2, 2, 2).unfold(3, 2, 2).flatten(4).topk(2).values
    return squares[..., 0] - squares[..., 1] > 1e-3


@pytest.mark.parametrize("kind", [nn.Conv2d, PooledConvolution])
@pytest.mark.parametrize(
    ("count", "inputs", "outputs", "height", "width"),
    [(49, 32, 32, 3, 3), (5, 24, 40, 15, 13), (1, 16, 32, 31, 50), (43, 24, 40, 8, 6)],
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
        slopes *= has_a_clear_winner(expected)
        expected = F.max_pool2d(expected, 2)
    ours = out, *torch.autograd.grad(out, given, slopes)
    theirs = expected, *torch.autograd.grad(expected, exact, slopes.double())
    assert_near(ours, theirs, TOLERANCE)


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"kernel_size": 1}, {"out_channels": 12}],
    ids=str,
)
def test_other_convolutions_are_left_to_torch(options):
    layer = nn.Conv2d(**{"in_channels": 16, "out_channels": 16, "kernel_size": 3, "padding": 1} | options)
    out, operators = operators_of(layer, maps := torch.randn(8, 16, 12, 12))
    assert "fastood" not in operators and out.equal(layer(maps))


def assert_near(ours, theirs, tolerance):
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).abs().max() < tolerance * other.abs().max()


@pytest.mark.parametrize("side", TILES)
@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("wanted", [(True, True), (True, False), (False, True)], ids=str)
def test_each_size_of_tile_gives_the_gradients_that_are_asked_for(side, pooled, wanted):
    """The maps have more tiles than go through the steps together, and no whole number of them."""
    given = [torch.randn(13, 8, 19, 17), torch.randn(24, 8, 3, 3)]
    exact = [each.double() for each in given]
    for each, needed in zip([*given, *exact], wanted * 2, strict=True):
        each.requires_grad_(needed)
    out, expected = convolve(*given, side, pooled)[0], F.conv2d(*exact, padding=1)
    slopes = torch.randn_like(out)
    if pooled:
        slopes *= has_a_clear_winner(expected)
        expected = F.max_pool2d(expected, 2)
    ours = torch.autograd.grad(out, [each for each in given if each.requires_grad], slopes)
    theirs = torch.autograd.grad(expected, [each for each in exact if each.requires_grad], slopes.double())
    assert_near([out, *ours], [expected, *theirs], TOLERANCE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pooling_is_torch_s_also_on_ties(dtype):
    maps = torch.randint(-2, 3, (3, 11, 7, 6)).to(dtype).requires_grad_()
    ours, theirs = Pool.apply(maps), F.max_pool2d(maps, 2)
    slopes = torch.randn_like(theirs)
    assert ours.equal(theirs)
    assert torch.autograd.grad(ours, maps, slopes)[0].equal(torch.autograd.grad(theirs, maps, slopes)[0])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize(("shape", "mean"), [((2, 3, 1, 1), 0), ((40, 19, 5, 7), 0), ((9, 8, 4, 4), 100)])
def test_the_fused_layers_are_batch_norm_and_gelu(dtype, tolerance, shape, mean):
    norm = nn.BatchNorm2d(shape[1], eps=0.1, momentum=0.4)
    norm.weight.requires_grad_(False).uniform_(0.5, 3)  # So that some values lie beyond the polynomial.
    nn.init.normal_(norm.bias)
    exact_norm, maps = copy.deepcopy(norm).double(), (torch.randn(shape) + mean).to(dtype).requires_grad_()
    exact, slopes = maps.detach().double().requires_grad_(), torch.randn(shape).to(dtype)
    with CpuLayers(fuses=True):
        out = normalise_and_activate(maps, norm, nn.GELU())
    expected = F.gelu(exact_norm(exact))
    assert "NormaliseAndActivate" in type(out.grad_fn).__name__
    ours = out, *torch.autograd.grad(out, [maps, norm.bias], slopes)
    theirs = expected, *torch.autograd.grad(expected, [exact, exact_norm.bias], slopes.double())
    assert_near([*ours, *norm.buffers()], [*theirs, *exact_norm.buffers()], tolerance)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_training_pass_of_fast_cnn_takes_every_kernel(bfloat16):
    network, images = fast_cnn([32, 32]), torch.randn(16, 3, 16, 16)
    with Arithmetic(bfloat16, winograd=not bfloat16).applied(images.device, fuses=True):
        out = network(images)
    operators = operators_behind(out)
    assert ("PoolBackward" if bfloat16 else "fastood_convolve") in operators
    assert "BatchNorm" not in operators
    assert_near([out], [network(images)], 0.1 if bfloat16 else 1e-3)


def test_a_hook_on_a_fused_layer_is_still_called():
    classifier, calls = Classifier(fast_cnn([16]), nn.Linear(16, 2)), []
    classifier.backbone[3].register_forward_hook(lambda *_: calls.append(1))
    objective = Objective(classifier, Erm(), Arithmetic(winograd=True))
    objective(torch.randn(4, 3, 8, 8), torch.eye(2).repeat(2, 1), {"clean": slice(0, 4)})
    assert calls == [1]
