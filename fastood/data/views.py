"""How a method asks the sampler for images."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Mix = Literal["linear", "cut", "either"]
LambdaPer = Literal["batch", "sample"]
Partner = Literal["same_class", "any_class", "outlier"]
Partners = Literal["independent", "batch"]
Passes = Literal["one", "each"]


@dataclass(frozen=True)
class Mixing:
    partner: Partner
    mix: Mix
    alpha: float
    lambda_per: LambdaPer = "batch"
    partners: Partners = "independent"
    partner_alpha: float | None = None  # Lambda is drawn from Beta(alpha, partner_alpha or alpha).


@dataclass(frozen=True, eq=False)  # Two views that read alike are still two, also as keys.
class View:
    """One version of a step's images, as a run of rows in each batch.

    Args:
        name: Its key in the loss's dictionaries. A name that comes again is numbered, as in `in_in_2`. Each
            further view of the known images has its own crop, flip and jitter.
        mixing: How it is mixed. `MixingMethod.mixed` makes such views.
        outliers: If above 0, its rows are so many outliers for each known image, with uniform targets.
        joined: Whether it goes through the network with the view before it, and shares its BatchNorm
            statistics. A view of outliers always does.

    Example:
        >>> fastood.View("outlier", outliers=2)
    """

    name: str
    mixing: Mixing | None = None
    outliers: int = 0
    joined: bool = False

    @property
    def joins_previous(self) -> bool:
        """Outliers always do: by themselves, BatchNorm would tell them apart, and not the weights."""
        return self.joined or self.outliers > 0

    @property
    def rows_per_image(self) -> int:
        return self.outliers or 1

    @property
    def outliers_per_image(self) -> int:
        return self.outliers + (self.mixing is not None and self.mixing.partner == "outlier")


def view_names(views: Iterable[View]) -> list[str]:
    """A name that comes again is numbered: in_in, in_in_2."""
    names: list[str] = []
    for view in views:
        name, number = view.name, 1
        while name in names:
            number += 1
            name = f"{view.name}_{number}"
        names.append(name)
    return names


def needs_outliers(views: Iterable[View]) -> bool:
    return any(view.outliers_per_image for view in views)
