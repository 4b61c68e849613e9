"""model.safetensors: a network's weights, and all that is needed to rebuild it and prepare its input."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastood.models.building import build_classifier, classifier_from_factory
from fastood.models.classifier import Classifier
from fastood.models.hub import TransformersBackbone
from fastood.system.errors import InputError
from fastood.system.preparation import Preprocessing
from fastood.system.tensor_files import read_tensors, write_tensors
from fastood.system.user_code import TRUST


@dataclass(frozen=True)
class ModelCard:
    name: str
    factory: str | None
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    feature_length: float | None = None
    frozen: bool = False
    layers: tuple[int, ...] = ()
    # Of a transformers model, so that it is built again with no download.
    config: dict[str, Any] | None = field(default=None, compare=False)

    def build(self, pretrained: bool = False) -> Classifier:
        classes, shape = len(self.classes), self.preprocessing.crop
        if self.factory:
            classifier = classifier_from_factory(self.factory, classes, shape)
        else:
            classifier = build_classifier(self.name, classes, shape, pretrained, self.layers, self.config)
        classifier.feature_length = self.feature_length
        if self.frozen:
            classifier.freeze()
        return classifier


def save_model(path: Path, classifier: Classifier, card: ModelCard) -> None:
    if isinstance(classifier.backbone, TransformersBackbone):
        card = replace(card, config=classifier.backbone.saved_config)
    write_tensors(path, classifier.state_dict(), asdict(card))


def read_model(path: Path) -> tuple[dict[str, Tensor], ModelCard]:
    weights, facts = read_tensors(path)
    facts |= {key: tuple(facts.get(key, ())) for key in ("classes", "layers")}  # Format 1 has fewer keys.
    facts["preprocessing"] = Preprocessing.saved(facts["preprocessing"])
    return weights, ModelCard(**facts)


def load_model(path: Path, trust_code: bool) -> tuple[Classifier, ModelCard]:
    weights, card = read_model(path)
    if card.factory and not trust_code:
        raise InputError(
            f"The model of {path.parent} is built by {card.factory!r}, which is code outside fastood. {TRUST}"
        )
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
        classifier = card.build()
    load_weights(classifier, weights, path)
    return classifier.eval(), card


def load_weights(classifier: Classifier, weights: dict[str, Tensor], origin: Path) -> None:
    try:
        classifier.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).partition("\n")[2].strip()[:200]
        raise InputError(
            f"The weights in {origin} do not fit the model as it is built now: {detail}"
        ) from None
