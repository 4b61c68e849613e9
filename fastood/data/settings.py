"""The recipe's `data` keys."""

import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)

from fastood.system.preparation import Filter
from fastood.system.settings import (
    AbsolutePath,
    Mark,
    Names,
    OneOrMany,
    PositiveUnit,
    Settings,
    Share,
    Unit,
    absolute,
    as_list,
    without_nulls,
)

# The policy that each key belongs to, and torchvision's default.
POLICY_KEYS = {"operations": ("rand", 2), "magnitude": ("rand", 9), "severity": ("augmix", 3)}
LEVEL = re.compile(r"L\d+")
RESERVED_SET_NAMES = re.compile(f"id|semantic_ood|true_ood|{LEVEL.pattern}|")
MOST_LISTED_SIZES = 16  # Each is compiled, and recorded as CUDA graphs, anew.


def _below_root(path: Path, info: ValidationInfo) -> Path:
    return absolute(path, info.data.get("root", Path()))


def _one_or_several(value: Any, info: ValidationInfo) -> str | tuple[str, ...] | None:
    """A list of one file is that file, so both spellings are the same recipe."""
    if not all(isinstance(path, str | PathLike) for path in as_list(value)):
        raise ValueError(f"{value!r} should be a path, or a list of paths.")
    paths = tuple(str(_below_root(Path(path), info)) for path in as_list(value))  # JSON takes no Path.
    return paths[0] if len(paths) == 1 else paths or None


def _per_channel(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3):
        raise ValueError("give three numbers, for red, green and blue, or one for all.")
    return values * (3 // len(values))


DataPath = Annotated[Path, AfterValidator(_below_root)]
PooledFiles = Annotated[Path | tuple[Path, ...] | None, BeforeValidator(_one_or_several)]
NamedFiles = Annotated[dict[str, DataPath], BeforeValidator(without_nulls)]
SourceChoice = Literal["auto", "resident", "streamed"]
TRAINING_FILE = Mark.FILE | Mark.REEVALUABLE  # It may move.
TEST_FILE = TRAINING_FILE | Mark.UNGROUPED  # A study compares test images by their fingerprints.


def _in_order(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("give the lower end first.")
    return ends


def _switch(value: Any) -> Any:
    """Lets a person write `resized_crop: true` for its defaults."""
    return {"true": {}, "false": None}.get(str(value).lower(), value)


Ratio = Annotated[float, Field(ge=0.001, le=1000)]


class ResizedCrop(Settings):
    scale: Annotated[tuple[PositiveUnit, PositiveUnit], AfterValidator(_in_order)] = (0.08, 1.0)
    ratio: Annotated[tuple[Ratio, Ratio], AfterValidator(_in_order)] = (3 / 4, 4 / 3)


def _one_complaint(value: Any, check: Callable[[Any], Any], wanted: str) -> Any:
    try:
        return check(value)
    except ValidationError:  # It would have a finding for each member of the union.
        raise ValueError(f"{value!r} should be {wanted}.") from None


def _flip(value: Any, check: Callable[[Any], Any]) -> Any:
    return _one_complaint(value, check, "true, false or alternate")


def _sizes(value: Any, check: Callable[[Any], Any]) -> int | tuple[int, ...] | None:
    sides = _one_complaint(value, check, "a size in pixels, or a list of sizes")
    if isinstance(sides, tuple) and len(set(sides)) > MOST_LISTED_SIZES:
        raise ValueError(f"list at most {MOST_LISTED_SIZES} different sizes.")
    return sides or None


class AugmentSettings(Settings):
    crop: PositiveInt | None = None
    first_crop: Annotated[PositiveInt | tuple[PositiveInt, ...] | None, WrapValidator(_sizes)] = None
    test_crop: PositiveInt | None = None
    resized_crop: Annotated[ResizedCrop | None, BeforeValidator(_switch)] = None
    pad: int = Field(default=0, ge=0, le=1024)
    reflect: bool = False
    flip: Annotated[bool | Literal["alternate"], WrapValidator(_flip)] = False
    vertical_flip: bool = False
    quarter_turns: bool = False
    rotate: float = Field(default=0.0, ge=0, le=180)
    policy: Literal["rand", "trivial", "augmix"] | None = None
    operations: int | None = Field(default=None, ge=0, le=64)
    magnitude: int | None = Field(default=None, ge=0, le=30)
    severity: int | None = Field(default=None, ge=1, le=10)
    brightness: NonNegativeFloat = 0.0
    contrast: float = Field(default=0.0, ge=0, le=255)
    saturation: NonNegativeFloat = 0.0
    hue: float = Field(default=0.0, ge=0, le=0.5)
    greyscale: Unit = 0.0
    erase: Unit = 0.0
    outliers: bool = True
    transform: str | None = None
    transform_outliers: bool = False

    @property
    def has_operations(self) -> bool:
        """Whether it asks for more than the kernel does."""
        return any((self.rotate, self.policy, self.contrast, self.hue, self.greyscale, self.erase))

    def policy_setting(self, key: str) -> int:
        value = getattr(self, key)
        return POLICY_KEYS[key][1] if value is None else value

    @model_validator(mode="after")
    def _check_policy_keys(self) -> Self:
        for key, (policy, default) in POLICY_KEYS.items():
            # Another policy lets the default pass, so that a sweep can change the policy alone.
            unused = (None, default) if self.policy else (None,)
            if self.policy != policy and getattr(self, key) not in unused:
                raise ValueError(
                    f"data.augment.{key} applies only to data.augment.policy={policy}. Set that, or set "
                    f"data.augment.{key}=null."
                )
        return self

    @model_validator(mode="after")
    def _check_one_crop(self) -> Self:
        if self.resized_crop and self.pad:
            raise ValueError("data.augment.pad does not apply to a resized crop. Set it to 0.")
        return self


class DataSettings(Settings):
    root: Annotated[AbsolutePath, Mark.RESUMABLE | Mark.REEVALUABLE | Mark.UNGROUPED] = Field(
        default_factory=Path.cwd
    )
    train: Annotated[DataPath | None, TRAINING_FILE] = None  # A network that is trained may need none.
    test: Annotated[DataPath | None, TEST_FILE] = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    shifted: Annotated[NamedFiles, TEST_FILE] = {}
    val: Annotated[DataPath | None, TRAINING_FILE] = None
    val_ood: Annotated[NamedFiles, TRAINING_FILE] = {}
    val_fraction: Share = 0.1
    keep_copies: Annotated[bool, Mark.REEVALUABLE | Mark.UNGROUPED] = False
    holdout: Annotated[dict[str, Names], BeforeValidator(without_nulls)] = {}
    outliers: Annotated[PooledFiles, TRAINING_FILE] = None
    outlier_val_fraction: Share = 0.02
    ood: Annotated[NamedFiles, TEST_FILE] = {}
    ood_groups: Annotated[
        dict[str, Names], BeforeValidator(without_nulls), Mark.REEVALUABLE | Mark.UNGROUPED
    ] = {}
    resize: int | None = Field(default=None, ge=1, le=4096)
    auto_resize: Annotated[bool, Mark.UNGROUPED] = True
    interpolation: Filter = "bilinear"
    mean: Annotated[tuple[Unit, ...], OneOrMany, AfterValidator(_per_channel)] = (0.485, 0.456, 0.406)
    std: Annotated[tuple[PositiveUnit, ...], OneOrMany, AfterValidator(_per_channel)] = (0.229, 0.224, 0.225)
    source: Annotated[SourceChoice, Mark.RESUMABLE | Mark.REEVALUABLE | Mark.INCIDENTAL] = "auto"
    augment: AugmentSettings = AugmentSettings()

    @field_validator("ood", "ood_groups")
    @classmethod
    def _check_set_names(cls, sets: dict[str, Any]) -> dict[str, Any]:
        if taken := [name for name in sets if RESERVED_SET_NAMES.fullmatch(name)]:
            raise ValueError(f"{taken[0]!r} is the name of one of fastood's own sets. Choose another.")
        return sets

    @model_validator(mode="after")
    def _check_test_images(self) -> Self:
        if self.test is None and self.test_fraction is None:
            raise ValueError(
                "data.test is required. Add it to the recipe, or pass data.test=VALUE. To test on a share of "
                "data.train, set data.test_fraction=0.2 in its place."
            )
        if self.test is None and self.train is None:
            raise ValueError("data.test_fraction is a share of data.train. Set that.")
        return self

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        for group, members in self.ood_groups.items():
            key = f"data.ood_groups.{group}"
            if group in self.ood:
                raise ValueError(f"{key} has the name of a set of data.ood. Choose another.")
            if not members or len(set(members)) < len(members):
                raise ValueError(f"{key} should name one or more sets, each once.")
            if unknown := [name for name in members if name not in self.ood and not LEVEL.fullmatch(name)]:
                raise ValueError(
                    f"{key} names {unknown[0]!r}, which data.ood lacks. Add it there, or remove it here."
                )
        return self
