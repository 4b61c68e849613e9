"""Methods that also train on outliers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from fastood.data.views import LambdaPer, Mix, Mixing, Partners, Passes, View
from fastood.methods.base import CLEAN, Method, MixingMethod, cross_entropy
from fastood.methods.registry import register_method
from fastood.system.settings import without_nulls

if TYPE_CHECKING:
    from torch import Tensor


def energy(logits: Tensor) -> Tensor:
    return -logits.logsumexp(1)


@register_method
class OutlierExposure(Method):
    """Outlier exposure: `CE(clean, y) + beta CE(outlier, U)`.

    Paper: Hendrycks et al., <https://arxiv.org/abs/1812.04606>
    """

    name: str = "oe"
    beta: NonNegativeFloat = 0.5
    """The weight of the outliers' term."""
    outliers_per_image: int = Field(default=2, ge=1, le=64)
    """The outliers in a batch, for each known image."""

    def views(self) -> dict[View, float]:
        return {CLEAN: 1.0, View("outlier", outliers=self.outliers_per_image): self.beta}


@register_method
class Energy(OutlierExposure):
    """Energy-bounded training: `CE(clean, y) + beta (mean relu(E_in - m_in)^2 + mean relu(m_out - E_out)^2)`.

    The energy `E` is `-logsumexp z`.

    Paper: Liu et al., <https://arxiv.org/abs/2010.03759>
    """

    name: str = "energy"
    beta: NonNegativeFloat = 0.1
    m_in: float | Literal["auto"] = -25.0
    """The known images' margin. The default suits CIFAR-10 and does not carry over. With `model.init`, `auto`
    takes that model's mean energy on 2,048 images."""
    m_out: float | Literal["auto"] = -7.0
    """The outliers' margin, in the same way."""

    def terms(self, logits: dict[str, Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        assert self.m_in != "auto" and self.m_out != "auto", "the trainer estimates the margins first"
        return {
            "clean": cross_entropy(logits["clean"], targets["clean"]),
            "energy_in": self.beta * (energy(logits["clean"]) - self.m_in).relu().square().mean(),
            "energy_out": self.beta * (self.m_out - energy(logits["outlier"])).relu().square().mean(),
        }


def measured_keys(method: Method) -> list[str]:
    """Returns the margins that are yet to be measured on a trained model."""
    return [key for key in ("m_in", "m_out") if isinstance(method, Energy) and getattr(method, key) == "auto"]


@register_method
class MixOE(MixingMethod):
    """Mixture outlier exposure: `CE(clean, y) + beta CE(in_out, lam y + (1 - lam) U)`.

    The defaults are not the paper's. With `mix: linear`, the default `alpha` is 1.

    Paper: Zhang et al., <https://arxiv.org/abs/2106.03917>
    """

    name: str = "mixoe"
    mix: Mix = "either"
    alpha: PositiveFloat = 2.0
    # Alone in its pass, and with one lambda, a view's BatchNorm statistics would give its target away.
    lambda_per: LambdaPer = "sample"
    passes: Passes = "one"
    outlier_alpha: PositiveFloat | None = None
    """If set, the lambda of `in_out` is drawn from Beta(alpha, outlier_alpha)."""
    beta: NonNegativeFloat = 1.0
    """The weight of the `in_out` term."""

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
    """TernaryMixOE: the loss of `mixoe`, plus `gamma CE(in_in, lam y + (1 - lam) y')`.

    Paper: Fleischmann et al., <https://arxiv.org/abs/2303.17658>
    """

    name: str = "ternary_mixoe"
    gamma: NonNegativeFloat = 1.0
    """The weight of the `in_in` term."""
    partners: Partners = "independent"
    """As for `inter_mixup`."""
    in_in: Literal["any_class", "same_class"] = "any_class"
    """The partner in `in_in`. `same_class` joins this method with intra-class mixup."""
    oe_weight: NonNegativeFloat = 0.0
    """Adds that much `CE(outlier, U)`, with one more outlier for each image."""

    def views(self) -> dict[View, float]:
        exposure = {View("outlier", outliers=1): self.oe_weight} if self.oe_weight else {}
        return {CLEAN: 1.0, **exposure, **super().views(), self.mixed(self.in_in, self.partners): self.gamma}
