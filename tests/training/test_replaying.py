"""Which networks are recorded as CUDA graphs, and what becomes of the hooks of a factory's network."""

import pytest
import torch
from torch import nn
from torch.nn.modules import module
from torch.nn.utils import parametrize
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fastood.methods.mixup import Erm
from fastood.models.building import build_classifier, check_trainable, split_at_head
from fastood.models.folding import for_scoring
from fastood.recipe.training import OptimSettings, RuntimeSettings
from fastood.system.errors import InputError
from fastood.training.frozen import head_of
from fastood.training.launch import start_accelerator
from fastood.training.step import Stepper
from tests.simulated_gpu import simulated_gpu

pytestmark = pytest.mark.cpu
SHAPE = 10, 10


def ours(name="small-cnn"):
    return build_classifier(name, 4, SHAPE)


def is_recorded(classifier):
    with simulated_gpu():
        stepper = Stepper(classifier, Erm(), OptimSettings(), RuntimeSettings(), start_accelerator()[0])
    return stepper.describe()["cuda_graphs"]


def ignore(*_):
    return None


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


EDITS = {
    "forward hook": lambda layer: layer.register_forward_hook(ignore),
    "forward pre-hook": lambda layer: layer.register_forward_pre_hook(ignore),
    "backward hook": lambda layer: layer.register_full_backward_hook(ignore),
    "backward pre-hook": lambda layer: layer.register_full_backward_pre_hook(ignore),
    "gradient hook": lambda layer: layer.weight.register_hook(ignore),
    "accumulation hook": lambda layer: layer.weight.register_post_accumulate_grad_hook(ignore),
    "patched forward": lambda layer: setattr(layer, "forward", lambda features: features[:, :4]),
    "parametrisation": lambda layer: parametrize.register_parametrization(layer, "weight", Doubled()),
}


@pytest.mark.parametrize("name", ["small-cnn", "fast-cnn", "resnet18-cifar", "resnet10t"])
def test_our_networks_are_recorded(name):
    assert is_recorded(build_classifier(name, 4, (32, 32)))


def test_our_network_is_not_recorded_once_a_factory_has_had_it():
    network = ours()
    network.backbone[2] = nn.RReLU()
    assert not is_recorded(split_at_head(network, 4, SHAPE))


def test_a_plain_head_on_frozen_features_is_recorded():
    assert is_recorded(head_of(split_at_head(ours(), 4, SHAPE)))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_head_on_frozen_features_is_not_recorded(edit):
    network = ours()
    EDITS[edit](network.head)
    assert not is_recorded(head_of(split_at_head(network, 4, SHAPE)))


@pytest.mark.parametrize(
    "register",
    [
        module.register_module_forward_hook,
        module.register_module_forward_pre_hook,
        module.register_module_full_backward_pre_hook,
        register_optimizer_step_pre_hook,
    ],
)
def test_nothing_is_recorded_beside_a_global_hook(register):
    network = ours()
    with register(ignore):
        assert not is_recorded(network)


def test_nothing_is_recorded_whose_class_was_patched(monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", lambda _, maps: maps.relu())
    assert not is_recorded(ours())


def test_a_factory_s_gradient_hooks_are_kept():
    network = ours()
    network.head.weight.register_hook(torch.ones_like)
    classifier = split_at_head(network, 4, SHAPE)
    classifier(torch.randn(2, 3, *SHAPE)).sum().backward()
    assert classifier.head.weight.grad.eq(1).all()


def test_a_patched_forward_that_would_leave_its_layer_untrained_is_refused():
    network = ours()
    original = network.backbone[0].forward
    network.backbone[0].forward = lambda images: original(images.flip(3))
    with pytest.raises(InputError, match="would never be trained"):
        check_trainable(split_at_head(network, 4, SHAPE))


def test_a_network_may_ask_for_its_input_s_gradient():
    network = ours()
    network.backbone.register_forward_pre_hook(lambda _, inputs: inputs[0].requires_grad_())
    check_trainable(split_at_head(network, 4, SHAPE))


def test_scoring_keeps_a_hook_that_acts_only_on_some_images():
    network = ours().eval()
    network.backbone[1].register_forward_hook(lambda _, __, maps: maps.clamp_max(20))
    images = 100 * torch.randn(2, 3, *SHAPE)
    scoring = for_scoring(network, SHAPE, torch.device("cpu"))
    torch.testing.assert_close(scoring(images), network(images), atol=1e-4, rtol=1e-4)
