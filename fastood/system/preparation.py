"""From an image to a network's input, as a list of steps.

A beton records a `Preparation` and a network a `Preprocessing`, and only this file knows which steps they
stand for. `images/resizing.py` carries steps out on an image, and `data/framing.py` writes them into a plan.
"""

import math
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

from fastood.system.errors import InputError

Fit = Literal["stretch", "crop", "keep", "whole"]
Filter = Literal["bilinear", "bicubic"]  # Pillow's.
Shape = tuple[int, int]  # Height and width.
Range = tuple[float, float]  # The values that become black and white.
# The range of a 16-bit file. It stands for each file's own depth, where one declares another.
WHOLE_DEPTH: Range = (0, 65535)


@dataclass(frozen=True)
class Step:
    """docs/formats.md says what each kind does."""

    kind: Literal[
        "trim_bottom",
        "shorter_side",
        "shorter_side_at_most",
        "shorter_side_at_least",
        "longer_side",
        "stretch",
        "fill",
        "centre",
    ]
    size: int | Shape  # A length for the first five kinds, and a shape for the others.
    filter: Filter = "bilinear"

    def shape_after(self, shape: Shape) -> Shape:
        if isinstance(self.size, tuple):
            return self.size
        if self.kind == "trim_bottom":
            return shape[0] - self.size, shape[1]
        if self.kind == "longer_side":
            return max(1, shape[0] * self.size // max(shape)), max(1, shape[1] * self.size // max(shape))
        side = self.size
        if self.kind == "shorter_side_at_most":
            side = min(side, min(shape))
        if self.kind == "shorter_side_at_least":
            side = max(side, min(shape))
        # As torchvision's `Resize(side)`, which rounds the longer one down.
        return shape[0] * side // min(shape), shape[1] * side // min(shape)

    def as_saved(self) -> dict[str, int | list[int]]:
        """For an ONNX file, where a shape is a width and a height."""
        kind = self.kind if self.filter == "bilinear" else f"{self.kind}_{self.filter}"
        return {kind: [self.size[1], self.size[0]] if isinstance(self.size, tuple) else self.size}


@dataclass(frozen=True)
class Preparation:
    """How a source image became the stored one. Without a `size` it was not resized.

    `keep` shrinks its shorter side to at most `size`. The other fits make a square of that side, or `shape`.
    """

    size: int | None = None
    fit: Fit = "stretch"
    trim_bottom: int = 0
    resample: Filter = "bilinear"
    # If set, torchvision's two steps: resize to this shorter side, then take the central `size`.
    shorter_side: int | None = None
    plain: bool = False  # Decoded as OpenOOD does: not turned, with no colour profile, and alpha dropped.
    # A large JPEG is decoded at a half, a quarter or an eighth. Not in the repr, which names stored features.
    reduced: bool = field(default=False, repr=False)
    # For images of over 8 bits. Without one, a converter chooses it, and a detector goes by their depth.
    range: Range | None = field(default=None, repr=False)
    # As runs of format 4 or before read a file: its first page, by its depth, with any alpha as transparency.
    legacy: bool = field(default=False, repr=False, compare=False)
    shape: Shape | None = field(default=None, repr=False)  # For `stretch`. Its shorter side is `size`.

    def __post_init__(self) -> None:
        if self.shape is not None:  # JSON gives a list.
            object.__setattr__(self, "shape", tuple(self.shape))
        if self.range is not None:  # One spelling, so that a typed range gives the bytes of a chosen one.
            object.__setattr__(self, "range", _checked_range(self.range))

    @property
    def least_side(self) -> int | None:
        """That a reduced decode must leave. With twice the stored side, it hardly shows after resizing."""
        return 2 * self.size if self.reduced and self.size else None

    @property
    def steps(self) -> list[Step]:
        steps = [Step("trim_bottom", self.trim_bottom)] if self.trim_bottom else []
        if self.size is None:
            return steps
        square = self.size, self.size
        if self.shorter_side:
            return [*steps, Step("shorter_side", self.shorter_side, self.resample), Step("centre", square)]
        if self.fit == "keep":
            return [*steps, Step("shorter_side_at_most", self.size, self.resample)]
        padding = [Step("centre", square)] if self.fit == "whole" else []
        return [*steps, self.fitting(self.shape or square), *padding]

    def fitting(self, shape: Shape) -> Step:
        if self.fit == "whole" and self.size:
            return Step("longer_side", self.size, self.resample)
        return Step("fill" if self.fit == "crop" else "stretch", shape, self.resample)

    def is_cropped_to(self, shape: Shape) -> bool:
        """Whether evaluation's resize and central crop to `shape` are done, and must not be done again."""
        return self.shorter_side is not None and shape == (self.size, self.size)

    def as_saved(self) -> dict[str, Any]:
        """Without the later keys where they say nothing, so that the same images keep their fingerprint."""
        saved = asdict(self)
        del saved["legacy"]
        later = ("shorter_side", "plain", "reduced", "range", "shape")
        return {key: value for key, value in saved.items() if value or key not in later}


@dataclass(frozen=True)
class Preprocessing:
    """From an image file to the network's input: prepare, scale, take the central `crop`, normalise."""

    preparation: Preparation  # Of the training images.
    stored: Shape | None  # None where they kept their shapes.
    crop: Shape
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: int | None = None  # The shorter side. Without it, every image is brought to `stored`.
    enlarges: bool = False  # Whether an image that kept its shape is enlarged if it is smaller than `crop`.
    interpolation: Filter = "bilinear"  # Of all resizing after the preparation.

    @classmethod
    def saved(cls, metadata: dict[str, Any]) -> "Preprocessing":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in metadata.items()
        }
        preparation = {"legacy": "range" not in metadata["preparation"], **metadata["preparation"]}
        fields["preparation"] = Preparation(**preparation)
        return cls(**fields)

    @property
    def scaling(self) -> list[Step]:
        """Brings a beton's image, however it was prepared, to the scale at which the network sees images."""
        preparation = self.preparation
        if self.resize:
            return [Step("shorter_side", self.resize, self._filter)]
        if self.stored:
            return [replace(preparation.fitting(self.stored), filter=self._filter)]
        shrinking = [Step("shorter_side_at_most", preparation.size, self._filter)] if preparation.size else []
        return [*shrinking, *self._enlarging]

    @property
    def _filter(self) -> Filter:
        """A preparation that is bicubic, as one of OpenOOD's may be, goes on so."""
        return "bicubic" if self.interpolation == "bicubic" else self.preparation.resample

    @property
    def _enlarging(self) -> list[Step]:
        return [Step("shorter_side_at_least", max(self.crop), self._filter)] if self.enlarges else []

    @property
    def steps(self) -> list[Step]:
        """From a source image."""
        return [step for step, _ in groupby(self.preparation.steps + self.steps_once_prepared)]

    @property
    def steps_once_prepared(self) -> list[Step]:
        if self.preparation.is_cropped_to(self.crop):
            return []
        has_its_scale = self.preparation.size and not self.resize
        return [*(self._enlarging if has_its_scale else self.scaling), Step("centre", self.crop)]


def range_option(value_range: Range) -> str:
    """As a person would type it, to the last digit."""
    low, high = (str(float(value)).removesuffix(".0") for value in value_range)
    return f"--range {low} {high}"


def _checked_range(given: Any) -> Range:
    refusal = InputError(f"--range takes two numbers, of which the first is the lower, and not {given!r}.")
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        raise refusal from None
    if not -math.inf < low < high < math.inf:
        raise refusal
    return low, high


def centre_corner(stored: Shape, crop: Shape) -> tuple[int, int]:
    """The top and left of torchvision's central crop. Below zero, the image is padded with black."""
    top, left = (
        round((have - want) / 2) if have >= want else -((want - have) // 2)
        for have, want in zip(stored, crop, strict=True)
    )
    return top, left
