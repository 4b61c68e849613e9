"""The recipe's `model` keys."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from fastood.system.settings import AbsolutePath, Names, OneOrMany, Settings

Width = Annotated[int, Field(ge=1, le=4096)]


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
    layers: Annotated[tuple[PositiveInt, ...], OneOrMany] = ()
    widths: Annotated[tuple[Width, ...], OneOrMany, Field(max_length=8)] = ()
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
    def _check_widths(self) -> Self:
        if self.widths and (self.name != "fast-cnn" or self.factory):
            raise ValueError("model.widths is for model.name=fast-cnn. Set it to null.")
        return self
