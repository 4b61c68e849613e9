"""Methods that also train on outliers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from fastood.data.views import LambdaPer, Mix, Mixing, Partners, Passes, View
from fastood.methods.base import CLEAN, Method, MixingMethod, StartingLogits, cross_entropy
from fastood.methods.registry import register_method
from fastood.system.settings import without_nulls

if TYPE_CHECKING:
    from torch import Tensor


def energy(logits: Tensor) -> Tensor:
    return -logits.logsumexp(1)


@register_method
class OutlierExposure(Method):
    """CE(clean, y) + beta CE(outlier, U) (Hendrycks et al., outlier exposure)."""

    name: str = "oe"
    beta: NonNegativeFloat = 0.5
    outliers_per_image: int = Field(default=2, ge=1, le=64)

    def views(self) -> dict[View, float]:
        return {CLEAN: 1.0, View("outlier", outliers=self.outliers_per_image): self.beta}


@register_method
class Energy(OutlierExposure):
    """CE(clean, y) + beta (mean relu(E_in - m_in)^2 + mean relu(m_out - E_out)^2), E = -logsumexp z.

    Liu et al., energy-based OOD detection. A margin of `auto` is the starting model's mean energy.
    """

    name: str = "energy"
    beta: NonNegativeFloat = 0.1
    m_in: float | Literal["auto"] = -25.0
    m_out: float | Literal["auto"] = -7.0

    def measured_keys(self) -> list[str]:
        return [key for key in ("m_in", "m_out") if getattr(self, key) == "auto"]

    def measure(self, logits_of: StartingLogits) -> Self:
        margins = {
            key: energy(logits_of("known" if key == "m_in" else "outliers")).mean().item()
            for key in self.measured_keys()
        }
        return self.model_copy(update=margins)

    def terms(self, logits: dict[str, Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        assert self.m_in != "auto" and self.m_out != "auto", "the trainer estimates the margins first"
        return {
            "clean": cross_entropy(logits["clean"], targets["clean"]),
            "energy_in": self.beta * (energy(logits["clean"]) - self.m_in).relu().square().mean(),
            "energy_out": self.beta * (self.m_out - energy(logits["outlier"])).relu().square().mean(),
        }


@register_method
class MixOE(MixingMethod):
    """CE(clean, y) + beta CE(in_out, lam y + (1 - lam) U) (Zhang et al., mixture outlier exposure).

    The defaults are not the paper's. docs/results.md has how they were chosen.
    """

    name: str = "mixoe"
    mix: Mix = "either"
    alpha: PositiveFloat = 2.0
    # Alone in its pass, and with one lambda, a view's BatchNorm statistics would give its target away.
    lambda_per: LambdaPer = "sample"
    passes: Passes = "one"
    outlier_alpha: PositiveFloat | None = None  # If set, lam is drawn from Beta(alpha, outlier_alpha).
    beta: NonNegativeFloat = 1.0

    @model_validator(mode="before")
    @classmethod
    def _default_alpha(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("mix") == "linear":
            return {"alpha": 1.0, **without_nulls(values)}
        return values

    def views(self) -> dict[View, float]:
        mixing = Mixing("outlier", self.mix, self.alpha, self.lambda_per, partner_alpha=self.outlier_alpha)
        return {CLEAN: 1.0, View("in_out", mixing): self.beta}


@register_method
class TernaryMixOE(MixOE):
    """MixOE + gamma CE(in_in, lam y + (1 - lam) y') (Fleischmann et al., TernaryMixOE).

    Beyond the paper, in_in can take same-class partners, and oe_weight CE(outlier, U) can be added.
    """

    name: str = "ternary_mixoe"
    gamma: NonNegativeFloat = 1.0
    partners: Partners = "independent"
    in_in: Literal["any_class", "same_class"] = "any_class"
    oe_weight: NonNegativeFloat = 0.0

    def views(self) -> dict[View, float]:
        exposure = {View("outlier", outliers=1): self.oe_weight} if self.oe_weight else {}
        return {CLEAN: 1.0, **exposure, **super().views(), self.mixed(self.in_in, self.partners): self.gamma}
