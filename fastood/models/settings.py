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
    """`resnet18-cifar`, `small-cnn`, `fast-cnn`, any timm name, `torchvision:NAME`, or `hf:` and the name or
    folder of a transformers image model. The head is always a new linear layer."""
    factory: str | None = None
    """Your own network in place of `model.name`: a `module:function` that takes the number of classes."""
    pretrained: bool = False
    """Start from timm's or transformers' weights, which are downloaded from Hugging Face."""
    revision: str | None = None
    """A branch, tag or commit on Hugging Face. `run.json` records the commit, and a stopped run resumes from
    that one."""
    freeze: bool = False
    """Train the head alone. With no augmentation and no mixing, the features are computed only once."""
    train_last: PositiveInt | None = None
    """Train only the head and this many of the last blocks. The others keep their weights and BatchNorm
    statistics."""
    layers: Annotated[tuple[PositiveInt, ...], OneOrMany] = ()
    """For an `hf:` model, add the mean output of these layers to the features, as in `[3, 6, 9]`."""
    salient: bool = False
    """Also add the mean of the patches that stand out within their image, in the last of `model.layers`. A
    small defect hardly moves the plain mean."""
    options: Annotated[dict[str, Any], AfterValidator(_typed)] = {}
    """The network's own options: keywords of timm's `create_model`, of torchvision's `get_model` or of your
    factory, or entries of an `hf:` model's configuration. `fast-cnn` has `widths`, the channels of each pair
    of convolutions, by default `[64, 128, 256]`. A run that starts from another takes that one's."""
    zero_head: bool = False
    """Start the head at zero, and not at random. `logitnorm` cannot."""
    init: AbsolutePath | None = None
    """Start from a finished run of the same network. The classes that it knew keep their rows of the head. Of
    a sweep's folder, the run with this seed is taken."""
    zero_shot: bool = False
    """Train nothing, and make the head of a CLIP or SigLIP model from the classes' names."""
    prompts: Annotated[Names, AfterValidator(_with_a_place)] = ("a photo of a {}.",)
    """For `model.zero_shot`, the sentences around a class's name. The embeddings of several are averaged."""

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.zero_shot and (keys := [key for key in ("factory", "layers", "init") if getattr(self, key)]):
            raise ValueError(f"model.{keys[0]} does not apply to model.zero_shot. Set it to null.")
        if self.freeze and self.train_last:
            raise ValueError("model.freeze trains the head alone. Set it to false, or model.train_last=null.")
        return self
