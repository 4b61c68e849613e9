"""A classifier's weights under the keys of the library that its network comes from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastood.models.backbones import BACKBONES, TORCHVISION, resnet18_cifar, timm_network, torchvision_network
from fastood.models.building import factory_network
from fastood.models.classifier import Classifier, trial_images
from fastood.models.hub import TransformersBackbone, hub_settings
from fastood.models.hub_files import HUB, using_transformers
from fastood.models.hub_keys import hub_names, to_hub_names
from fastood.models.weights import ModelCard
from fastood.system.errors import InputError
from fastood.system.tensor_files import with_prefix, write_tensors

TOLERANCE = 1e-3  # Relative to the largest logit.


def write_library_weights(path: Path, classifier: Classifier, card: ModelCard) -> dict[str, Any]:
    """Nothing is written unless that library's network gives the same logits. Returns the file's card."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        weights = _library_weights(classifier.eval(), card)
    if card.name.startswith(HUB) and Path(folder := card.name.removeprefix(HUB)).is_absolute():
        card = replace(card, name=HUB + Path(folder).name)
    write_tensors(path, weights, card.to_json(), {"format": "pt"})  # transformers asks for that entry.
    return card.to_json()


def _library_weights(classifier: Classifier, card: ModelCard) -> dict[str, Tensor]:
    if isinstance(backbone := classifier.backbone, TransformersBackbone):
        network = _transformers_classifier(card)
        own = with_prefix(network.base_model_prefix, backbone.network.state_dict())
        _load(network, own, classifier, card)
        return to_hub_names(network.state_dict(), hub_names(network))
    if (network := _whole_network(card)) is None or isinstance(network, Classifier):
        return classifier.state_dict()
    _load(network, backbone.state_dict(), classifier, card)
    return network.state_dict()


def _whole_network(card: ModelCard) -> nn.Module | None:
    """With its head. None for those that only fastood has."""
    classes = len(card.classes)
    if card.factory:
        return factory_network(card.factory, classes, card.options)
    if card.name.startswith(TORCHVISION):
        return torchvision_network(card.name, classes, card.options)
    if card.name == "resnet18-cifar":
        network = resnet18_cifar()
        network.fc = nn.Linear(512, classes)
        return network
    if card.name in BACKBONES:
        return None
    return timm_network(card.name, classes, card.preprocessing.crop, card.options)


def _transformers_classifier(card: ModelCard) -> Any:
    from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, AutoModelForImageClassification

    with using_transformers(card.name):
        settings = hub_settings(card.origin.config or {})
        if card.layers or card.origin.embeds or type(settings) not in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            raise _no_such_classifier(card)
        settings.num_labels = len(card.classes)
        return AutoModelForImageClassification.from_config(settings, dtype=torch.float32)


def _load(network: nn.Module, backbone: dict[str, Tensor], classifier: Classifier, card: ModelCard) -> None:
    """Whatever `network` has beyond the backbone is taken for its head, and the logits must then agree."""
    head, weights = classifier.head.state_dict(), network.state_dict()
    for name, own in weights.items():
        kind = name.rpartition(".")[2]
        if name in backbone:
            weights[name] = backbone[name]
        elif kind in head and len(own) == len(head[kind]) and own.numel() >= head[kind].numel():
            # DINOv2's classifier also reads the patches' mean, which gets no weight.
            padding = (own.numel() - head[kind].numel()) // len(own)
            weights[name] = F.pad(head[kind], (0, padding)).reshape(own.shape)
        elif parts := [key for key in head if name.endswith(f".{key}") and head[key].shape == own.shape]:
            weights[name] = head[max(parts, key=len)]  # Of a head with `weight_norm` or `spectral_norm`.
    images = trial_images(card.preprocessing.crop)
    ours = classifier.head(classifier.features(images.clone()))
    try:
        network.eval().load_state_dict(weights)
        if isinstance(classifier.backbone, TransformersBackbone):
            theirs = network(pixel_values=images, **classifier.backbone.options).logits
        else:
            theirs = network(images)
    except RuntimeError:
        raise _no_such_classifier(card) from None
    if not (ours - theirs).abs().max() <= TOLERANCE * ours.abs().max():
        raise _no_such_classifier(card)


def _no_such_classifier(card: ModelCard) -> InputError:
    return InputError(
        f"The library of {card.factory or card.name} has no classifier that reads the features as this run "
        "does, so it would give other logits. Export to .onnx, or use fastood.Detector.load(RUN).classifier."
    )
