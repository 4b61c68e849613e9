"""A classifier from a model that embeds images and text alike: its head is the embedded class names."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fastood.models.hub import Origin, hub_settings, with_weights
from fastood.models.hub_files import HUB, hub_file, using_transformers
from fastood.models.settings import ModelSettings
from fastood.system.errors import InputError, listing

MODEL_TYPES = ("clip", "siglip")
BATCH = 64


def input_side(name: str, revision: str | None) -> int:
    """That it was trained at. It refuses any other kind of model, before the weights are fetched."""
    with using_transformers(name):
        file = hub_file(name.removeprefix(HUB), "config.json", revision) if name.startswith(HUB) else None
        config = json.loads(file.read_bytes()) if file else {}
        if config.get("model_type") not in MODEL_TYPES:
            raise InputError(
                f"model.zero_shot needs a CLIP or SigLIP model, and {name} is none. "
                f"Name one, such as {HUB}google/siglip-base-patch16-224."
            )
        return int(hub_settings(config).vision_config.image_size)


def embed_classes(
    head: nn.Linear, name: str, origin: Origin, classes: Sequence[str], prompts: Sequence[str]
) -> None:
    """With one prompt, `head` then gives the model's own logits from an image's embedding of length 1."""
    from transformers import AutoTokenizer

    assert origin.config is not None
    texts = class_prompts(classes, prompts)
    source = name.removeprefix(HUB)
    options: dict[str, Any] = {"revision": origin.revision, "trust_remote_code": False}
    with using_transformers(name):
        settings = hub_settings(origin.config)
        model, missing = with_weights(source, config=settings, dtype=torch.float32, **options)
        tokenizer = AutoTokenizer.from_pretrained(source, **options)
    if missing:
        raise InputError(f"model.name: the weights of {name} lack {listing(missing, 4)}. Name another model.")
    # SigLIP was trained on padded text, and reads its last position.
    length = {"padding": "max_length", "max_length": settings.text_config.max_position_embeddings}

    def embedded(some: list[str]) -> Tensor:
        pooled = model.text_model(**tokenizer(some, truncation=True, return_tensors="pt", **length))
        return normalize(getattr(model, "text_projection", nn.Identity())(pooled.pooler_output))

    with torch.no_grad():
        rows = torch.cat([embedded(texts[at : at + BATCH]) for at in range(0, len(texts), BATCH)])
        if len(classes) > 1 and torch.allclose(rows[:: len(prompts)], rows[0], atol=1e-6):
            raise InputError(f"{name} reads all the classes alike. Check that it has its tokenizer's files.")
        head.weight.copy_(
            model.logit_scale.exp() * normalize(rows.view(len(classes), len(prompts), -1).mean(1))
        )
        head.bias.fill_(float(getattr(model, "logit_bias", 0)))


def class_prompts(classes: Sequence[str], prompts: Sequence[str]) -> list[str]:
    """Returns each prompt for each class in turn."""
    from timm.data import ImageNetInfo

    if all(name.isdecimal() for name in classes) and tuple(prompts) == ModelSettings().prompts:
        raise InputError(
            f"model.zero_shot needs class names, and these are numbers: {listing(classes, 3)}. Convert the "
            """images with names. If they show numbers, say so: 'model.prompts=["the digit {}."]'"""
        )
    synsets: dict[str, str] = {}
    for subset in ("imagenet-22k", "imagenet-1k"):
        synsets.update(ImageNetInfo(subset).label_descriptions(as_dict=True))  # type: ignore[arg-type]
    texts = []
    for name in classes:
        words = synsets[name].partition(",")[0] if name in synsets else name.replace("_", " ")
        # All these models were trained on lower case, but SigLIP 2's published tokenizer keeps capitals.
        texts += [prompt.replace("{}", words).lower() for prompt in prompts]
    return texts
