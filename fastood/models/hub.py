"""transformers' image models as backbones. None of a model's own code is run."""

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fastood.system.errors import InputError, first_line

HUB = "hf:"
# With these, a configuration could have code or other weights fetched.
UNSAFE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config", "backbone")


class TransformersBackbone(nn.Module):
    """The model's usual summary of an image, and then the mean output of each of `layers`."""

    def __init__(self, network: Any, layers: Sequence[int], saved_config: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.layers, self.saved_config = network, tuple(layers), saved_config
        names = [name.rpartition(".")[2] for name, _ in network.named_parameters()]
        self.has_class_token = "cls_token" in names or "class_embedding" in names
        self.options = {"output_hidden_states": bool(layers), "return_dict": True}
        if "interpolate_pos_encoding" in inspect.signature(network.forward).parameters:
            self.options["interpolate_pos_encoding"] = True

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.network(pixel_values=images, **self.options)
        last = outputs.last_hidden_state
        if last.ndim == 4 and getattr(outputs, "pooler_output", None) is not None:
            summary = outputs.pooler_output.flatten(1)
        else:  # A transformer's pooler is often left untrained.
            summary = last[:, 0] if self.has_class_token else _mean(last)
        if not self.layers:
            return summary
        if max(self.layers) >= (count := len(outputs.hidden_states)):
            raise InputError(f"model.layers names {max(self.layers)}, but this model has {count - 1} layers.")
        means = [_mean(outputs.hidden_states[layer]) for layer in self.layers]
        # Layers differ in scale a hundredfold, and each should count.
        return torch.cat([nn.functional.layer_norm(each, each.shape[1:]) for each in (summary, *means)], 1)


def hub_backbone(
    name: str, pretrained: bool, layers: Sequence[int], config: dict[str, Any] | None
) -> TransformersBackbone:
    """With a `config` that a run has saved, nothing is fetched."""
    import transformers

    with _naming(name):
        source = name.removeprefix(HUB)
        config = _safe(config or transformers.PretrainedConfig.get_config_dict(source)[0])
        if config.get("model_type") not in transformers.CONFIG_MAPPING or config["model_type"].startswith(
            "timm"
        ):
            raise InputError(
                f"model.name: {name} is no model that transformers has the code of. Name another."
            )
        settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
        options: dict[str, Any] = {"trust_remote_code": False, "dtype": torch.float32}
        if pretrained:
            network = transformers.AutoModel.from_pretrained(source, config=settings, **options)
        else:
            network = transformers.AutoModel.from_config(settings, **options)
    network = getattr(network, "vision_model", network)  # As in CLIP, which also reads text.
    if "pixel_values" not in inspect.signature(network.forward).parameters:
        raise InputError(
            f"model.name: {name} does not take images. Name another, such as hf:facebook/dinov2-small."
        )
    return TransformersBackbone(network.train(), layers, json.loads(json.dumps(config)))


def hub_normalisation(name: str) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    from transformers.image_processing_base import ImageProcessingMixin

    try:
        steps = ImageProcessingMixin.get_image_processor_dict(name.removeprefix(HUB))[0]
    except (OSError, ValueError):  # It has none. If it cannot be reached, fetching its weights says so.
        return None
    if not steps.get("do_normalize", True):
        return (0.0,) * 3, (1.0,) * 3
    mean, std = steps.get("image_mean"), steps.get("image_std")
    return (
        (tuple(mean), tuple(std))
        if isinstance(mean, list) and isinstance(std, list) and len(mean) == 3
        else None
    )


def _mean(states: Tensor) -> Tensor:
    """Of maps [N, C, H, W], or of tokens [N, T, C]."""
    return states.mean((2, 3)) if states.ndim == 4 else states.mean(1)


def _safe(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _safe(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not str(key).startswith("_") and key not in UNSAFE_KEYS
    }


@contextmanager
def _naming(name: str) -> Iterator[None]:
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()  # It would list the head's weights, which we leave out on purpose.
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client has many exception types.
        raise InputError(
            f"model.name: transformers cannot make {name}: {first_line(error)} "
            "Check the name and the network."
        ) from error
    finally:
        logging.set_verbosity(level)
