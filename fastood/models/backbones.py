"""The networks that `model.name` can name: fastood's own, timm's and torchvision's."""

from typing import Any

from torch import Tensor, nn

from fastood.models.fast_cnn import fast_cnn
from fastood.models.hub import HUB, hub_normalisation
from fastood.system.errors import InputError, first_line, suggestion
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
    return network


BACKBONES = {"small-cnn": small_cnn, "fast-cnn": fast_cnn, "resnet18-cifar": resnet18_cifar}
TORCHVISION = "torchvision:"


def named_backbone(name: str, shape: Shape, pretrained: bool) -> nn.Module:
    if name not in BACKBONES:
        return _timm_backbone(name, shape, pretrained)
    if pretrained:
        raise InputError(f"{name} has no pretrained weights. Name a timm model, such as resnet18.a1_in1k.")
    return BACKBONES[name]()


def torchvision_network(name: str, classes: int, pretrained: bool) -> nn.Module:
    """With its head. Beyond the ResNets, torchvision's layers and keys are not timm's."""
    from torchvision import models

    if name not in (names := [TORCHVISION + each for each in models.list_models(models)]):
        raise InputError(f"model.name: there is no model {name!r}. {suggestion(name, names)}")
    if pretrained:
        raise InputError(f"model.pretrained is for timm's models. Give {name}'s weights to `fastood import`.")
    return models.get_model(name.removeprefix(TORCHVISION), weights=None, num_classes=classes)


def pretrained_config(name: str) -> Any:
    """timm's description of the weights of that name, such as resnet50.a1_in1k, or None."""
    import timm

    name = name.removeprefix("timm/")
    is_known = name in timm.list_pretrained() or name in timm.list_models(pretrained=True)
    return timm.get_pretrained_cfg(name) if is_known else None


def pretrained_normalisation(name: str) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    if name.startswith(HUB):
        return hub_normalisation(name)
    config = pretrained_config(name)
    return (tuple(config.mean), tuple(config.std)) if config and len(config.mean) == 3 else None


def pretrained_weights(name: str) -> dict[str, Tensor]:
    """With their own head."""
    import timm

    try:
        return timm.create_model(name.removeprefix("timm/"), pretrained=True).state_dict()
    except Exception as error:  # The hub's client has many exception types.
        raise InputError(f"timm cannot fetch {name}: {first_line(error)} Check the network.") from error


def _timm_backbone(name: str, shape: Shape, pretrained: bool) -> nn.Module:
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
    size = {"img_size": shape} if config and config.fixed_input_size else {}
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **size)  # type: ignore[arg-type]
    except Exception as error:  # The hub's client has many exception types, and timm asserts on sizes.
        remedy = "Check the network, or set model.pretrained=false." if pretrained else "Try another crop."
        raise InputError(f"timm cannot make {name}: {first_line(error)} {remedy}") from error
