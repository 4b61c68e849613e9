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
    """CE of z / (tau |z|) (Wei et al., LogitNorm). It is scored on the plain logits z."""

    name: str = "logitnorm"
    tau: PositiveFloat = 0.04

    def terms(self, logits: dict[str, Tensor], targets: dict[str, Tensor]) -> dict[str, Tensor]:
        lengths = logits["clean"].norm(dim=1, keepdim=True) + 1e-7
        return super().terms({"clean": logits["clean"] / (self.tau * lengths)}, targets)


@register_method
class T2FNorm(Method):
    """CE of W h / (tau |h|) + b (Regmi et al., T2FNorm). Its score, `t2fnorm`, leaves |h| out."""

    name: str = "t2fnorm"
    tau: PositiveFloat = 0.1

    def feature_length(self) -> float:
        return 1 / self.tau
