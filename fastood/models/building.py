"""A classifier from a backbone's name, from a user's function, or from any module."""

import inspect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from fastood.models.backbones import (
    BACKBONES,
    TORCHVISION,
    Options,
    taking_options,
    timm_network,
    torchvision_network,
)
from fastood.models.classifier import Classifier, trial_images
from fastood.models.hooks import copy_gradient_hooks
from fastood.models.hub import Origin, hub_backbone, not_for_images
from fastood.models.hub_files import HUB
from fastood.system.copying import copy_of
from fastood.system.errors import InputError, first_line
from fastood.system.preparation import Shape
from fastood.system.user_code import import_callable


class NoLinearHead(InputError):
    """The network runs, but its output is not that of a linear layer."""


def build_classifier(
    name: str,
    classes: int,
    shape: Shape,
    pretrained: bool = False,
    layers: Sequence[int] = (),
    origin: Origin | None = None,
    options: Options | None = None,
) -> Classifier:
    origin, options = origin or Origin(), options or {}
    if name.startswith(HUB):
        backbone = hub_backbone(name, pretrained, layers, origin, options)
        try:
            classifier = with_head(backbone, f"model.name {name}", classes, shape)
        except (TypeError, AttributeError, IndexError) as error:  # It has other inputs or outputs.
            raise not_for_images(name) from error
        classifier.may_skip_layers = True
        return classifier
    if layers:
        raise InputError(f"model.layers is for transformers' models, whose names begin with {HUB}")
    if name.startswith(TORCHVISION):
        return split_at_head(torchvision_network(name, classes, options, pretrained), classes, shape)
    if name not in BACKBONES:
        network = timm_network(name, 0, shape, options, pretrained, origin.revision)
    elif pretrained:
        raise InputError(f"{name} has no pretrained weights. Name a timm model, such as resnet18.a1_in1k.")
    else:
        with taking_options(name, options):
            network = BACKBONES[name](**options)
    classifier = with_head(network, f"model.name {name}", classes, shape)
    classifier.replayable = name in BACKBONES or (name.startswith("resnet") and not options)
    return classifier


def factory_network(factory: str, classes: int, options: Options) -> nn.Module:
    """Imports and calls the user's `module:function`, which takes the number of classes."""
    function = import_callable("model.factory", factory)
    try:
        inspect.signature(function).bind(classes, **options)
    except TypeError as error:
        raise InputError(
            f"model.factory: {factory} must take the class count, and then any model.options: {error}."
        ) from None
    if not isinstance(network := function(classes, **options), nn.Module):
        raise InputError(f"model.factory: {factory} must be a function from the class count to an nn.Module.")
    return network


def split_at_head(network: nn.Module, classes: int | None, shape: Shape) -> Classifier:
    """A copy of any module whose logits come from an `nn.Linear`, cut before that layer."""
    backbone = copy_of(network).cpu().float()
    copy_gradient_hooks(network, backbone)
    images = trial_images(shape)
    linear_names = {layer: name for name, layer in backbone.named_modules() if isinstance(layer, nn.Linear)}
    called: list[tuple[nn.Linear, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, _, output: called.append((layer, output)))
        for layer in linear_names
    ]
    logits = probe(backbone, images, "The model")
    for hook in hooks:
        hook.remove()
    if classes and logits.shape[1] != classes:
        raise InputError(f"The model gives {logits.shape[1]} logits, but there are {classes} known classes.")
    if isinstance(backbone, Classifier):  # It is one of ours, but the user may have changed any part.
        backbone.replayable = False
        backbone.may_skip_layers = True
        backbone.cut_at = shape
        return backbone
    # An auxiliary head may be called after the one whose output is returned.
    heads = [layer for layer, output in called if output is logits] or [layer for layer, _ in called]
    if heads and linear_names[head := heads[-1]]:
        backbone.set_submodule(linear_names[head], nn.Identity())
        # Without that layer, two heads' outputs no longer fit together, or the network misses its weight.
        with suppress(InputError, AttributeError), torch.no_grad():
            features, mode = probe(backbone, images, "The model"), head.training
            fits = features.shape[1] == head.in_features
            if fits and torch.allclose(head.eval()(features), logits, atol=1e-5):
                classifier = with_layout(Classifier(backbone, head.train(mode)), shape)
                classifier.may_skip_layers, classifier.cut_at = True, shape
                return classifier
    raise NoLinearHead(
        "The model's output must be that of one nn.Linear, with no softmax or scaling after it and no "
        "second head beside it, since the scores read that layer's input."
    )


def check_trainable(classifier: Classifier) -> None:
    """A network that was cut before its head has so far been tried only as it evaluates."""
    if (shape := classifier.cut_at) is None or classifier.frozen:
        return
    trial = copy_of(classifier).cpu().train().requires_grad_(False)
    try:
        with torch.random.fork_rng(devices=[]):
            logits = trial(torch.randn(2, 3, *shape))
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError, AttributeError) as error:
        raise InputError(
            f"The model evaluates {shape[1]}x{shape[0]} images, but fails on them in training mode: "
            f"{first_line(error)} If an auxiliary head runs only then, give it the image size that it "
            "needs, or switch it off: fastood trains only the main output."
        ) from error
    if _reaches_a_parameter(logits):  # The trial's own parameters are frozen.
        raise InputError(
            "model.factory: the network uses weights that are not part of its copy, as a patched forward or "
            "a hook may, and those would never be trained. Write a subclass that owns them, or freeze them."
        )


def check_input_sizes(classifier: Classifier, shapes: Iterable[Shape], evaluated: Shape) -> None:
    """Refuses the sizes of training that a network does not take. It was built for evaluation's."""
    for shape in sorted(set(shapes) - {evaluated}):
        try:
            with torch.no_grad():
                copy_of(classifier).cpu().eval()(torch.zeros(2, 3, *shape))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"The model takes {evaluated[1]}x{evaluated[0]} images, but not {shape[1]}x{shape[0]}: "
                f"{first_line(error)} Change data.augment.first_crop and data.augment.test_crop, or leave "
                "them out if it takes only one size."
            ) from error


def _reaches_a_parameter(output: Tensor) -> bool:
    """Whether its gradient would. `requires_grad` cannot tell, since a network may set that on its input."""
    waiting: list[Any] = [output.grad_fn]
    seen = {None}
    while waiting:
        node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(getattr(node, "variable", None), nn.Parameter):
            return True
        waiting += [earlier for earlier, _ in node.next_functions]
    return False


def with_head(backbone: nn.Module, subject: str, classes: int, shape: Shape) -> Classifier:
    width = probe(backbone, torch.zeros(2, 3, *shape), subject).shape[1]
    return with_layout(Classifier(backbone, nn.Linear(width, classes)), shape)


def with_layout(classifier: Classifier, shape: Shape) -> Classifier:
    trial = copy_of(classifier).placed_on(torch.device("cpu")).eval()
    try:
        with torch.no_grad():
            trial(torch.zeros(2, 3, *shape).to(memory_format=torch.channels_last))
    except RuntimeError:
        classifier.channels_last = False
    return classifier


def probe(network: nn.Module, images: Tensor, subject: str) -> Tensor:
    was_training = network.training
    try:
        with torch.no_grad():
            result = network.eval()(images)
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError) as error:
        size = f"{images.shape[3]}x{images.shape[2]}"
        raise InputError(
            f"{subject} cannot take {size} RGB images: {first_line(error)} "
            "Convert the data at another size, or change data.augment.crop."
        ) from error
    finally:
        network.train(was_training)
    if not isinstance(result, Tensor) or result.ndim != 2:
        raise InputError(
            f"{subject} must return one tensor with a row for each image, and no second head's output."
        )
    return result
