"""transformers' image models as backbones. None of a model's own code is run."""

import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from fastood.models.colours import UnusableProcessor, pretrained_colours
from fastood.models.hub_files import HUB, commit_of, hub_file, using_transformers
from fastood.models.hub_keys import HubNames, hub_names
from fastood.system.errors import InputError, listing, suggestion

# With these, a configuration could have code or other weights fetched.
UNSAFE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config", "backbone")
VISION = "vision_model."  # Of a model that also reads text, as CLIP does.
# Published weights often lack these. A pooler is either left out or a LayerNorm, which needs no training.
OPTIONAL = {"pooler", "mask_token", "num_batches_tracked", "relative_position_index"}
SALIENCE = 8  # With a higher power, single patches would decide.


@dataclass(frozen=True)
class Origin:
    """What a run keeps of the hub, so that it builds the same network again with no download."""

    revision: str | None = None  # The commit, once the model has been fetched.
    config: dict[str, Any] | None = None
    # True only in runs of format 2, which took the class token or the mean whatever the model's own pooling,
    # left ViT-MAE's masks on, and accepted missing weights.
    legacy_pooling: bool = False
    bgr: bool = False
    embeds: bool = False  # Its features are the embedding of length 1 that the model compares with text.
    salient: bool = False  # As model.salient.


class TransformersBackbone(nn.Module):
    """The model's usual summary of an image, and then the mean output of each of `layers`."""

    def __init__(self, network: Any, layers: Sequence[int], origin: Origin, names: HubNames) -> None:
        super().__init__()
        self.network, self.layers, self.origin, self.hub_names = network, tuple(layers), origin, names
        leaves = [name.rpartition(".")[2] for name, _ in network.named_parameters()]
        self.has_class_token = "cls_token" in leaves or "class_embedding" in leaves
        # ViT's kind of pooler is a dense layer that classification leaves out, and Swin's is just the mean.
        pooler = getattr(network, "pooler", None) or nn.Identity()
        needless = isinstance(pooler, nn.AdaptiveAvgPool1d) or any(
            isinstance(each, nn.Linear) for each in pooler.modules()
        )
        self.pooled = not (origin.legacy_pooling or needless)
        self.unmasked = not origin.legacy_pooling and network.config.model_type == "vit_mae"
        if self.unmasked:
            network.config.mask_ratio = 0.0
        self.projection: nn.Module | None = None
        self.options: dict[str, Any] = {"output_hidden_states": bool(layers), "return_dict": True}
        if "interpolate_pos_encoding" in inspect.signature(network.forward).parameters:
            self.options["interpolate_pos_encoding"] = True

    def forward(self, images: Tensor) -> Tensor:
        images = images.flip(1) if self.origin.bgr else images
        options = self.options | {"noise": self._in_order(images)} if self.unmasked else self.options
        outputs = self.network(pixel_values=images, **options)
        last = outputs.last_hidden_state
        if (self.pooled or last.ndim == 4) and getattr(outputs, "pooler_output", None) is not None:
            summary = outputs.pooler_output.flatten(1)
        else:
            summary = last[:, 0] if self.has_class_token and last.ndim == 3 else _mean(last)
        if self.origin.embeds:
            return nn.functional.normalize(self.projection(summary) if self.projection else summary)
        if not self.layers:
            return summary
        if max(self.layers) >= (count := len(outputs.hidden_states)):
            raise InputError(f"model.layers names {max(self.layers)}, but this model has {count - 1} layers.")
        means = [_mean(outputs.hidden_states[layer]) for layer in self.layers]
        if self.origin.salient:
            states = outputs.hidden_states[self.layers[-1]]
            patches = states.flatten(2).mT if states.ndim == 4 else states[:, int(self.has_class_token) :]
            means.append(_salient_mean(patches))
        # Layers differ in scale a hundredfold, and each should count.
        return torch.cat([nn.functional.layer_norm(each, each.shape[1:]) for each in (summary, *means)], 1)

    def extra_repr(self) -> str:
        """What changes its features and not its weights. Stored features are named by it."""
        return f"layers={self.layers}, salient={self.origin.salient}" if self.layers else ""

    def _in_order(self, images: Tensor) -> Tensor:
        """ViT-MAE sorts its patches by noise, even when it keeps them all."""
        side = self.network.config.patch_size
        patches = (images.shape[2] // side) * (images.shape[3] // side)
        return torch.arange(patches, dtype=torch.float32, device=images.device).expand(images.shape[0], -1)


def hub_backbone(
    name: str, pretrained: bool, layers: Sequence[int], origin: Origin, changes: Mapping[str, Any]
) -> TransformersBackbone:
    """With the `origin` that a run has saved, nothing is fetched. `changes` are to its configuration."""
    import transformers

    with using_transformers(name):
        origin = origin if origin.config else _fetched(name, pretrained, origin)
        config = _safe(origin.config or {})
        model_type = config.get("model_type", "")
        if model_type not in transformers.CONFIG_MAPPING or model_type.startswith("timm"):
            raise InputError(
                f"model.name: {name} is no model that transformers has the code of. Name another."
            )
        if changes:
            config = _changed(config, changes, _safe(hub_settings(config).to_dict()), "model.options")
        settings = hub_settings(config)
        options: dict[str, Any] = {"config": settings, "trust_remote_code": False, "dtype": torch.float32}
        if not origin.legacy_pooling and model_type == "data2vec-vision":
            options["add_pooling_layer"] = True  # It pools as BEiT does, but only when asked.
        if pretrained:
            model, missing = with_weights(name.removeprefix(HUB), revision=origin.revision, **options)
        else:
            model, missing = transformers.AutoModel.from_config(**options), []

    network, prefix = (model.vision_model, VISION) if hasattr(model, "vision_model") else (model, "")
    inputs = inspect.signature(network.forward).parameters
    if "pixel_values" not in inputs or "spatial_shapes" in inputs:
        raise not_for_images(name)
    lacking = sorted(key for key in missing if key.startswith(prefix) and OPTIONAL.isdisjoint(key.split(".")))
    if lacking and not origin.legacy_pooling:
        raise InputError(
            f"model.name: the weights of {name} do not fit its configuration, and {listing(lacking, 4)} "
            "would stay random. Name another model or model.revision."
        )
    names = {
        key.removeprefix(VISION): tuple(part.removeprefix(prefix) for part in parts)
        for key, parts in hub_names(model).items()
        if parts[0].startswith(prefix)
    }
    backbone = TransformersBackbone(network.train(), layers, replace(origin, config=config), names)
    if origin.embeds and hasattr(model, "visual_projection"):
        backbone.projection = model.visual_projection
    return backbone


def hub_settings(config: dict[str, Any]) -> Any:
    """transformers' object for a configuration."""
    from transformers import CONFIG_MAPPING

    # From a copy, since it changes what it is given.
    return CONFIG_MAPPING[config["model_type"]].from_dict(json.loads(json.dumps(config)))


def _changed(
    config: dict[str, Any], changes: Mapping[str, Any], known: dict[str, Any], group: str
) -> dict[str, Any]:
    """transformers would accept any key, and pass over one that is misspelt."""
    changed = dict(config)
    for key, value in changes.items():
        if key not in known or key == "model_type":
            raise InputError(f"{group}.{key} is no option of this model. {suggestion(key, known)}")
        if isinstance(value, dict) and isinstance(known[key], dict):
            value = _changed(config.get(key) or {}, value, known[key], f"{group}.{key}")
        changed[key] = value
    return _safe(changed)


def not_for_images(name: str) -> InputError:
    return InputError(
        f"model.name: {name} does not turn whole images alone into features. "
        "Name another, such as hf:facebook/dinov2-small."
    )


def _fetched(name: str, pretrained: bool, asked: Origin) -> Origin:
    source, colours = name.removeprefix(HUB), None
    if (file := hub_file(source, "config.json", asked.revision)) is None:
        raise InputError(f"model.name: {source} has no config.json. Name what `save_pretrained` wrote.")
    if pretrained and not asked.legacy_pooling:
        with suppress(UnusableProcessor):  # The recipe has chosen to do without it.
            colours = pretrained_colours(name, asked.revision)
    config, bgr = json.loads(file.read_bytes()), colours is not None and colours.bgr
    return replace(asked, revision=commit_of(source, asked.revision), config=config, bgr=bgr)


def with_weights(source: str, **options: Any) -> tuple[Any, list[str]]:
    """The model, and the keys that its file lacks."""
    from transformers import AutoModel

    options["output_loading_info"] = True
    try:  # A commit's files never change, and offline the client retries for each file that it lacks.
        network, report = AutoModel.from_pretrained(source, local_files_only=True, **options)
    except OSError:
        network, report = AutoModel.from_pretrained(source, **options)
    return network, list(report["missing_keys"])


def _mean(states: Tensor) -> Tensor:
    """Of maps [N, C, H, W], or of tokens [N, T, C]."""
    return states.mean((2, 3)) if states.ndim == 4 else states.mean(1)


def _salient_mean(patches: Tensor) -> Tensor:
    """Of patches [N, T, C], each weighted by a power of its squared distance from their mean."""
    patches = nn.functional.layer_norm(patches, patches.shape[2:])
    distances = (patches - patches.mean(1, keepdim=True)).square().sum(2, keepdim=True)
    weights = (SALIENCE * (distances + 1e-6).log()).softmax(1)
    return (weights * patches).sum(1)


def _safe(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _safe(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not str(key).startswith("_") and key not in UNSAFE_KEYS
    }
