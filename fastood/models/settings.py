"""The recipe's `model` keys."""

from typing import Annotated

from pydantic import PositiveInt

from fastood.system.settings import AbsolutePath, OneOrMany, Settings


class ModelSettings(Settings):
    name: str = "resnet18-cifar"
    factory: str | None = None
    pretrained: bool = False
    revision: str | None = None
    freeze: bool = False
    layers: Annotated[tuple[PositiveInt, ...], OneOrMany] = ()
    init: AbsolutePath | None = None
