"""The recipe's `model` keys."""

from fastood.system.settings import AbsolutePath, Settings


class ModelSettings(Settings):
    name: str = "resnet18-cifar"
    factory: str | None = None
    pretrained: bool = False
    init: AbsolutePath | None = None
