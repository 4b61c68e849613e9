"""How a source image is resized: a beton records it, and a detector repeats it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Fit = Literal["stretch", "crop", "keep"]
Shape = tuple[int, int]  # Height and width.


@dataclass(frozen=True)
class Preparation:
    """How a source image became the stored one. Without a `size` it was not resized.

    `keep` shrinks its shorter side to at most `size`; the other fits make a square of that side.
    """

    size: int | None = None
    fit: Fit = "stretch"
    trim_bottom: int = 0
    resample: Literal["bilinear"] = "bilinear"
    # If set, torchvision's two steps: resize to this shorter side, then take the central `size`.
    shorter_side: int | None = None
    plain: bool = False  # Decoded as OpenOOD does: not turned, with no colour profile, and alpha dropped.

    def is_cropped_to(self, shape: Shape) -> bool:
        """Whether evaluation's resize and central crop to `shape` are done, and must not be done again."""
        return self.shorter_side is not None and shape == (self.size, self.size)

    def as_saved(self) -> dict[str, Any]:
        """Without the later keys where they say nothing, so that the same images keep their fingerprint."""
        return {k: v for k, v in asdict(self).items() if v or k not in ("shorter_side", "plain")}


@dataclass(frozen=True)
class Preprocessing:
    """From an image file to the network's input: prepare, `resize`, take the central `crop`, normalise."""

    preparation: Preparation
    stored: Shape | None  # None where the training images kept their shapes.
    crop: Shape
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: int | None = None  # The shorter side. Without it, every image is brought to `stored`.

    @classmethod
    def saved(cls, facts: dict[str, Any]) -> "Preprocessing":
        fields = {key: tuple(value) if isinstance(value, list) else value for key, value in facts.items()}
        return cls(**fields | {"preparation": Preparation(**facts["preparation"])})


def with_shorter_side(shape: Shape, side: int) -> Shape:
    """As torchvision's `Resize(side)`, which rounds the longer one down."""
    return shape[0] * side // min(shape), shape[1] * side // min(shape)


def centre_corner(stored: Shape, crop: Shape) -> tuple[int, int]:
    """The top and left of torchvision's central crop. Below zero, the image is padded with black."""
    top, left = (
        round((have - want) / 2) if have >= want else -((want - have) // 2)
        for have, want in zip(stored, crop, strict=True)
    )
    return top, left
