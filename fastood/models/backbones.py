"""The networks that `model.name` can name: fastood's own, timm's and torchvision's."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from fastood.models.fast_cnn import fast_cnn
from fastood.models.hub_files import fetching
from fastood.system.errors import InputError, first_line, listing, suggestion
from fastood.system.preparation import Shape


def small_cnn() -> nn.Module:
    """Five convolutions of 16 to 64 channels, for a CPU. Striding at once halves the time of a step."""

    def block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]

    layers = block(3, 16, 2) + block(16, 32, 1) + block(32, 32, 2) + block(32, 64, 1) + block(64, 64, 2)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def resnet18_cifar() -> nn.Module:
    """ResNet-18 with a 3x3 stem and no pooling after it, as is usual at 32 pixels."""
    from torchvision.models import resnet18

    network = resnet18()
    network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    network.maxpool, network.fc = nn.Identity(), nn.Identity()
    # torch's initialisation, as in OpenOOD. torchvision's has six times the variance, and under BatchNorm
    # such filters learn as if at a sixth of the rate.
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
    return network


BACKBONES: dict[str, Callable[..., nn.Module]] = {
    "small-cnn": small_cnn,
    "fast-cnn": fast_cnn,
    "resnet18-cifar": resnet18_cifar,
}
TORCHVISION = "torchvision:"
# The recipe settles these. Through some, a run folder could also choose what is read or fetched.
RESERVED_OPTIONS = re.compile(
    "pretrained.*|weights.*|checkpoint_path|cache_dir|model_name|num_classes|in_chans|features_only|device|dtype"
)

Options = Mapping[str, Any]


@contextmanager
def taking_options(name: str, options: Options) -> Iterator[None]:
    """Goes around the call that is given model.options."""
    if reserved := list(filter(RESERVED_OPTIONS.fullmatch, options)):
        raise InputError(f"model.options.{reserved[0]} is for fastood to set. Leave it out.")
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError, KeyError, AssertionError, AttributeError, RuntimeError) as error:
        if not options:
            raise
        raise InputError(
            f"{name} cannot be made with the model.options {listing(options)}: {first_line(error)} "
            "Correct them, or clear them with 'model.options={}'."
        ) from error


def torchvision_network(name: str, classes: int, options: Options, pretrained: bool = False) -> nn.Module:
    """With its head. Beyond the ResNets, torchvision's layers and keys are not timm's."""
    from torchvision import models

    if name not in (names := [TORCHVISION + each for each in models.list_models(models)]):
        raise InputError(f"model.name: there is no model {name!r}. {suggestion(name, names)}")
    if pretrained:
        raise InputError(f"model.pretrained is for timm's models. Give {name}'s weights to `fastood import`.")
    with taking_options(name, options):
        return models.get_model(name.removeprefix(TORCHVISION), weights=None, num_classes=classes, **options)


def pretrained_config(name: str) -> Any:
    """timm's description of the weights of that name, or None. Without a tag, they are timm's default."""
    import timm

    name = name.removeprefix("timm/")
    name = timm.models.get_deprecated_models().get(name) or name
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # No such tag.
        return None
    return config if config and config.has_weights else None


def pretrained_weights(name: str, revision: str | None) -> dict[str, Tensor]:
    """With their own head."""
    import timm

    with fetching(f"timm cannot fetch {name}", "Check the network."):
        options = _at_revision(name, revision)
        return timm.create_model(name.removeprefix("timm/"), pretrained=True, **options).state_dict()


def timm_commit(name: str, revision: str | None) -> str | None:
    """Of the weights that timm has just fetched, if they came from the hub."""
    from huggingface_hub import try_to_load_from_cache

    if (config := pretrained_config(name)) is None or not config.hf_hub_id:
        return None
    for file in ("model.safetensors", "open_clip_model.safetensors", "pytorch_model.bin"):
        if isinstance(cached := try_to_load_from_cache(config.hf_hub_id, file, revision=revision), str):
            return Path(cached).parent.name
    return None


def _at_revision(name: str, revision: str | None) -> dict[str, Any]:
    if revision is None or (config := pretrained_config(name)) is None:
        return {}
    if not config.hf_hub_id:
        raise InputError(f"model.revision: the weights of {name} are not on the hub. Leave it out.")
    return {"pretrained_cfg_overlay": {"hf_hub_id": f"{config.hf_hub_id}@{revision}"}}


def timm_network(
    name: str,
    classes: int,
    shape: Shape,
    options: Options,
    pretrained: bool = False,
    revision: str | None = None,
) -> nn.Module:
    """With no `classes`, it has no head and gives features."""
    import timm

    # Names with a source (hf-hub:, local-dir:) would let a run folder choose what is fetched.
    if ":" in name or not timm.is_model(name):
        raise InputError(
            f"model.name: there is no model {name!r}. {suggestion(name, [*BACKBONES, *timm.list_models()])}"
        )
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        tags = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise InputError(f"model.name: timm has no weights {name!r}. {suggestion(name, tags)}") from None
    sized: dict[str, Any] = {"img_size": shape} if config and config.fixed_input_size else {}
    remedy = "Check the network, or set model.pretrained=false." if pretrained else "Try another crop."
    if options:
        remedy = f"Check model.options. {remedy}"
    with (
        taking_options(name, options),
        fetching(f"timm cannot make {name}", remedy),
        _refusing_missing_keys(name),
    ):
        source = _at_revision(name, revision) if pretrained else {}
        return timm.create_model(
            name, pretrained=pretrained, num_classes=classes, **{**sized, **options}, **source
        )


@contextmanager
def _refusing_missing_keys(name: str) -> Iterator[None]:
    """Once it has left a head out, timm accepts any file, and tells only its log what stayed random."""
    logger = logging.getLogger("timm.models._builder")
    log = logger.info

    def check(message: str, *arguments: Any) -> None:
        if message.startswith("Missing keys ("):
            keys = message.partition("(")[2].partition(")")[0].split(", ")
            raise InputError(
                f"model.name: the weights of {name} do not fit it, and {listing(keys, 4)} would stay random. "
                "Name another model or model.revision."
            )
        log(message, *arguments)

    vars(logger)["info"] = check  # A filter would hear nothing in a host that has disabled logging.
    try:
        yield
    finally:
        vars(logger).pop("info", None)
