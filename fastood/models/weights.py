"""model.safetensors: a network's weights, and all that is needed to rebuild it and prepare its input."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastood.models.building import build_classifier, factory_network, split_at_head
from fastood.models.classifier import Classifier
from fastood.models.hub import Origin, TransformersBackbone
from fastood.models.hub_files import HUB
from fastood.models.hub_keys import to_hub_names, to_installed_names
from fastood.system.errors import InputError, misfit
from fastood.system.preparation import Preprocessing
from fastood.system.tensor_files import read_tensors, write_tensors
from fastood.system.user_code import TRUST

HUB_NETWORK = "backbone.network."
OWN_POOLING = "faithful"  # The stored mark of a hub model that has no legacy pooling.


@dataclass(frozen=True)
class ModelCard:
    name: str
    factory: str | None
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    feature_length: float | None = None
    frozen: bool = False
    layers: tuple[int, ...] = ()
    origin: Origin = field(default=Origin(), compare=False)
    options: dict[str, Any] = field(default_factory=dict)

    def build(self, pretrained: bool = False) -> Classifier:
        classes, shape = len(self.classes), self.preprocessing.crop
        if self.factory:
            classifier = split_at_head(factory_network(self.factory, classes, self.options), classes, shape)
        else:
            classifier = build_classifier(
                self.name, classes, shape, pretrained, self.layers, self.origin, self.options
            )
        classifier.feature_length = self.feature_length
        if self.frozen:
            classifier.freeze()
        return classifier

    def completed_by(self, classifier: Classifier) -> "ModelCard":
        """With what was fetched to build `classifier`."""
        backbone = classifier.backbone
        return replace(self, origin=backbone.origin) if isinstance(backbone, TransformersBackbone) else self

    def to_json(self) -> dict[str, Any]:
        metadata = asdict(self)
        origin = {key: value for key, value in metadata.pop("origin").items() if value}
        if not origin.pop("legacy_pooling", False) and self.name.startswith(HUB):
            origin[OWN_POOLING] = True
        return metadata | origin

    @classmethod
    def from_json(cls, metadata: dict[str, Any]) -> "ModelCard":
        # An earlier format has fewer keys.
        metadata = metadata | {key: tuple(metadata.get(key, ())) for key in ("classes", "layers")}
        metadata["preprocessing"] = Preprocessing.saved(metadata["preprocessing"])
        metadata["legacy_pooling"] = not metadata.pop(OWN_POOLING, False) and metadata["name"].startswith(HUB)
        origin = Origin(
            **{each.name: metadata.pop(each.name) for each in fields(Origin) if each.name in metadata}
        )
        return cls(**metadata, origin=origin)

    def check_trusted(self, folder: Path, trust_code: bool) -> None:
        if self.factory and not trust_code:
            raise InputError(
                f"The model of {folder} is built by {self.factory!r}, which is code outside fastood. {TRUST}"
            )


def save_model(path: Path, classifier: Classifier, card: ModelCard) -> None:
    write_tensors(
        path, as_stored(classifier, classifier.state_dict()), card.completed_by(classifier).to_json()
    )


def read_model(path: Path) -> tuple[dict[str, Tensor], ModelCard]:
    weights, metadata = read_tensors(path)
    return weights, ModelCard.from_json(metadata)


def load_model(path: Path, trust_code: bool) -> tuple[Classifier, ModelCard]:
    weights, card = read_model(path)
    card.check_trusted(path.parent, trust_code)
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
        classifier = card.build()
    load_weights(classifier, weights, path)
    return classifier.eval(), card


def load_weights(classifier: Classifier, weights: dict[str, Tensor], origin: Path) -> None:
    try:
        classifier.load_state_dict(as_built(classifier, weights))
    except RuntimeError as error:
        raise InputError(
            f"The weights in {origin} do not fit the model as it is built now: {misfit(error)}"
        ) from None


def as_stored(classifier: Classifier, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of a model's file or a checkpoint, under names that every version of transformers takes."""
    if not isinstance(backbone := classifier.backbone, TransformersBackbone):
        return dict(tensors)
    return _renamed(tensors, lambda group: to_hub_names(group, backbone.hub_names))


def as_built(classifier: Classifier, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The reverse of `as_stored`. It also takes the names of any other version."""
    if not isinstance(backbone := classifier.backbone, TransformersBackbone):
        return dict(tensors)
    installed = backbone.network.state_dict()
    return _renamed(tensors, lambda group: to_installed_names(group, backbone.hub_names, installed))


def _renamed(
    tensors: Mapping[str, Tensor], rename: Callable[[dict[str, Tensor]], dict[str, Tensor]]
) -> dict[str, Tensor]:
    """A checkpoint has the network under several prefixes: its weights, their average, their momentum."""
    found, groups = {}, defaultdict[str, dict[str, Tensor]](dict)
    for key, tensor in tensors.items():
        prefix, middle, name = key.partition(HUB_NETWORK)
        if middle:
            groups[prefix + middle][name] = tensor
        else:
            found[key] = tensor
    for prefix, group in groups.items():
        found |= {prefix + name: each for name, each in rename(group).items()}
    return found
