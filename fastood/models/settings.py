"""The recipe's `model` keys."""

import math
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import AfterValidator, PositiveInt, model_validator

from fastood.system.settings import AbsolutePath, Names, OneOrMany, Settings, without_nulls


def _typed(value: Any) -> Any:
    """Recipes are read as text, and only the network's library knows the types of its options."""
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in without_nulls(value).items()}
    if isinstance(value, list | tuple):
        return [_typed(each) for each in value]
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{value!r} should be a number, text, true, false, or a list or group of those.")
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return float(value) if math.isfinite(float(value)) else value
        return {"true": True, "false": False, "null": None}.get(value.lower(), value)
    return value


def _with_a_place(prompts: tuple[str, ...]) -> tuple[str, ...]:
    if not prompts or not all("{}" in each for each in prompts):
        raise ValueError('each prompt needs {} for the class, as in ["a photo of a {}."]')
    return prompts


class ModelSettings(Settings):
    name: str = "resnet18-cifar"
    factory: str | None = None
    pretrained: bool = False
    revision: str | None = None
    freeze: bool = False
    train_last: PositiveInt | None = None
    layers: Annotated[tuple[PositiveInt, ...], OneOrMany] = ()
    options: Annotated[dict[str, Any], AfterValidator(_typed)] = {}
    zero_head: bool = False
    init: AbsolutePath | None = None
    zero_shot: bool = False
    prompts: Annotated[Names, AfterValidator(_with_a_place)] = ("a photo of a {}.",)

    @model_validator(mode="after")
    def _check_zero_shot(self) -> Self:
        if self.zero_shot and (keys := [key for key in ("factory", "layers", "init") if getattr(self, key)]):
            raise ValueError(f"model.{keys[0]} does not apply to model.zero_shot. Set it to null.")
        return self

    @model_validator(mode="after")
    def _check_freezing(self) -> Self:
        if self.freeze and self.train_last:
            raise ValueError("model.freeze trains the head alone. Set it to false, or model.train_last=null.")
        return self
