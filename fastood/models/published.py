"""torchvision's published weights: which network each file is for, and how it prepares an image."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from fastood.models.backbones import TORCHVISION, pretrained_config
from fastood.system.preparation import Filter

TIMM_TAGS = ("tv_in1k", "tv2_in1k", "swag_ft_in1k", "swag_lc_in1k")  # Of its copies of them.


class Transform(NamedTuple):
    shorter_side: int
    crop: int
    resample: Filter


class Published(NamedTuple):
    network: str
    transform: Transform


def published_weights(source: str) -> Published | None:
    """`source` is a file, which goes by its name or the hash in that, or the name of timm's copy."""
    from torchvision import models

    if not (path := Path(source)).is_file():
        if (config := pretrained_config(source)) is None or config.tag not in TIMM_TAGS:
            return None
        crop = (config.test_input_size or config.input_size)[1]
        share = config.test_crop_pct or config.crop_pct
        return Published(source, Transform(int(crop / share), crop, config.interpolation))
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    for network in models.list_models(models):
        for weights in models.get_model_weights(network):
            own, steps = Path(weights.url), weights.transforms()
            if own.name == path.name or digest.startswith(own.stem.rpartition("-")[2]):
                transform = Transform(steps.resize_size[0], steps.crop_size[0], steps.interpolation.value)
                return Published(TORCHVISION + network, transform)
    return None
