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
    """The side of the network's input: a random square in training, and the central one in evaluation. The
    default is `data.resize`, or else the stored size."""
    first_crop: Annotated[PositiveInt | tuple[PositiveInt, ...] | None, WrapValidator(_sizes)] = None
    """The input grows from this size to `crop`, in at most four sizes that share the epochs evenly. A list
    gives the first epochs their sizes one by one. The last epoch always has `crop`."""
    test_crop: PositiveInt | None = None
    """The input in validation, evaluation and prediction, if it is not `crop`. It must fit in `data.resize`,
    which images of several sizes then need."""
    resized_crop: Annotated[ResizedCrop | None, BeforeValidator(_switch)] = None
    """Train on torchvision's `RandomResizedCrop`. Give `true`, or its `scale` (by default `[0.08, 1]`) and
    `ratio` (3/4 to 4/3)."""
    pad: int = Field(default=0, ge=0, le=1024)
    """Pixels to add on each side before the random crop."""
    reflect: bool = False
    """Pad with the image's reflection, and not with black. `pad` must be under half the crop."""
    flip: Annotated[bool | Literal["alternate"], WrapValidator(_flip)] = False
    """Mirror half of the images at random. With `alternate`, each known image is mirrored in every other
    epoch, which helps a short training."""
    vertical_flip: bool = False
    """Turn half of the images upside down."""
    quarter_turns: bool = False
    """Turn each image by 0, 90, 180 or 270 degrees, as suits overhead and microscope images."""
    rotate: float = Field(default=0.0, ge=0, le=180)
    """Turn by up to this many degrees either way, as `RandomRotation` does."""
    policy: Literal["rand", "trivial", "augmix"] | None = None
    """torchvision's `RandAugment`, `TrivialAugmentWide` or `AugMix`."""
    operations: int | None = Field(default=None, ge=0, le=64)
    """For `rand`, the operations on each image. The default is 2."""
    magnitude: int | None = Field(default=None, ge=0, le=30)
    """For `rand`, their strength. The default is 9."""
    severity: int | None = Field(default=None, ge=1, le=10)
    """For `augmix`, its strength. The default is 3."""
    brightness: NonNegativeFloat = 0.0
    """As in torchvision's `ColorJitter`. The four jitters come in random order."""
    contrast: float = Field(default=0.0, ge=0, le=255)
    """As in `ColorJitter`."""
    saturation: NonNegativeFloat = 0.0
    """As in `ColorJitter`."""
    hue: float = Field(default=0.0, ge=0, le=0.5)
    """As in `ColorJitter`."""
    greyscale: Unit = 0.0
    """The probability that an image loses its colour."""
    erase: Unit = 0.0
    """The probability of `RandomErasing`: a box of 2 to 33% of the image gets the colour `data.mean`."""
    outliers: bool = True
    """If false, outliers get a central crop and no augmentation, not even your transform."""
    transform: str | None = None
    """Your own function of each training batch, as `module:function`."""
    transform_outliers: bool = False
    """Give that function the rows with outliers even though `data.augment.outliers` is false."""

    @property
    def has_operations(self) -> bool:
        """Whether it asks for more than the kernel does."""
        return any((self.rotate, self.policy, self.contrast, self.hue, self.greyscale, self.erase))

    def policy_setting(self, key: str) -> int:
        value = getattr(self, key)
        return POLICY_KEYS[key][1] if value is None else value

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        for key, (policy, default) in POLICY_KEYS.items():
            # Another policy lets the default pass, so that a sweep can change the policy alone.
            unused = (None, default) if self.policy else (None,)
            if self.policy != policy and getattr(self, key) not in unused:
                raise ValueError(
                    f"data.augment.{key} applies only to data.augment.policy={policy}. Set that, or set "
                    f"data.augment.{key}=null."
                )
        if self.resized_crop and self.pad:
            raise ValueError("data.augment.pad does not apply to a resized crop. Set it to 0.")
        return self


class DataSettings(Settings):
    root: Annotated[AbsolutePath, Mark.RESUMABLE | Mark.REEVALUABLE | Mark.UNGROUPED] = Field(
        default_factory=Path.cwd
    )
    """Where the relative paths of betons start. The default is the working directory."""
    train: Annotated[DataPath | None, TRAINING_FILE] = None
    """The labelled beton to train on. Imported weights need it only for scores that are fitted on it."""
    test: Annotated[DataPath | None, TEST_FILE] = None
    """The labelled beton to test on. Its classes are matched with the training file's by name."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """In place of `data.test`, test on this share of each class of `data.train`. It is the same for every
    seed."""
    shifted: Annotated[NamedFiles, TEST_FILE] = {}
    """More labelled test betons by name, such as corrupted images. They are pooled with `data.test`."""
    val: Annotated[DataPath | None, TRAINING_FILE] = None
    """A labelled beton of validation images, in place of `data.val_fraction`."""
    val_ood: Annotated[NamedFiles, TRAINING_FILE] = {}
    """Betons of OOD images by name, for the curves in TensorBoard and for choosing the scores' settings. They
    are never reported as a test."""
    val_fraction: Share = 0.1
    """The share of each class of `data.train` to validate on. A class keeps at least one image to train
    on."""
    keep_copies: Annotated[bool, Mark.REEVALUABLE | Mark.UNGROUPED] = False
    """Keep the copies of training images and outliers that the other files hold, as a published protocol
    needs."""
    holdout: Annotated[dict[str, Names], BeforeValidator(without_nulls)] = {}
    """The classes or groups to leave out of training and test as new kinds, by level, as in `{superclass:
    [fish], class: [bus]}`."""
    outliers: Annotated[PooledFiles, TRAINING_FILE] = None
    """One or more betons for the methods that train on outliers. Several are one pool, in which each image is
    drawn equally often."""
    outlier_val_fraction: Share = 0.02
    """The share of the outliers that is reserved: never trained on, it helps to set the domain threshold."""
    ood: Annotated[NamedFiles, TEST_FILE] = {}
    """Betons of other data sets to test on, by name. The names `id`, `L1`, `L2`, ..., `semantic_ood` and
    `true_ood` are taken."""
    ood_groups: Annotated[
        dict[str, Names], BeforeValidator(without_nulls), Mark.REEVALUABLE | Mark.UNGROUPED
    ] = {}
    """Sets whose figures are averaged without weights, as in `{near: [cifar100, tin]}`."""
    resize: int | None = Field(default=None, ge=1, le=4096)
    """The length to which each image's shorter side is resized before a plain crop."""
    auto_resize: Annotated[bool, Mark.UNGROUPED] = True
    """Without `data.resize`, choose a scale that suits the training images. If false, images are only shrunk
    to the beton's size, and small ones are padded with black."""
    interpolation: Filter = "bilinear"
    """The filter of every resize, also in `predict`. Starting weights bring their own default, and a run
    keeps the one that it began with."""
    mean: Annotated[tuple[Unit, ...], OneOrMany, AfterValidator(_per_channel)] = (0.485, 0.456, 0.406)
    """What is subtracted from pixels of 0 to 1: three numbers, or one for all channels. Starting weights
    bring their own default, and you are warned if yours differs."""
    std: Annotated[tuple[PositiveUnit, ...], OneOrMany, AfterValidator(_per_channel)] = (0.229, 0.224, 0.225)
    """What the pixels are then divided by, in the same form."""
    source: Annotated[SourceChoice, Mark.RESUMABLE | Mark.REEVALUABLE | Mark.INCIDENTAL] = "auto"
    """`resident` keeps a set decoded on the device, or on the host if threads augment it. `streamed` reads it
    ahead of each step. `auto` keeps a training set if it needs at most a quarter of the free memory. The
    batches are the same."""
    augment: AugmentSettings = AugmentSettings()

    @field_validator("ood", "ood_groups")
    @classmethod
    def _check_set_names(cls, sets: dict[str, Any]) -> dict[str, Any]:
        if taken := [name for name in sets if RESERVED_SET_NAMES.fullmatch(name)]:
            raise ValueError(f"{taken[0]!r} is the name of one of fastood's own sets. Choose another.")
        return sets

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.test is None and self.test_fraction is None:
            raise ValueError(
                "data.test is required. Add it to the recipe, or pass data.test=VALUE. To test on a share of "
                "data.train, set data.test_fraction=0.2 in its place."
            )
        if self.test is None and self.train is None:
            raise ValueError("data.test_fraction is a share of data.train. Set that.")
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
