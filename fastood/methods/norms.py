"""Methods that keep a network from growing confident by making its outputs longer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from fastood.methods.base import Method
from fastood.methods.registry import register_method

if TYPE_CHECKING:
    from torch import Tensor


@register_method
class LogitNorm(Method):
    """LogitNorm: `CE(z / (tau |z|), y)`. It is scored on the plain logits `z`.

    Paper: Wei et al., <https://arxiv.org/abs/2205.09310>
    """

    name: str = "logitnorm"
    tau: PositiveFloat = 0.04
    """The temperature in the formula."""

    def terms(self, logits: dict[str, Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        lengths = logits["clean"].norm(dim=1, keepdim=True) + 1e-7
        return super().terms({"clean": logits["clean"] / (self.tau * lengths)}, targets)


@register_method
class T2FNorm(Method):
    """T2FNorm: `CE(W h / (tau |h|) + b, y)`. Use it with the score `t2fnorm`, which leaves `|h|` out.

    Paper: Regmi et al., <https://arxiv.org/abs/2305.17797>
    """

    name: str = "t2fnorm"
    tau: PositiveFloat = 0.1
    """The temperature in the formula."""

    def feature_length(self) -> float:
        return 1 / self.tau
