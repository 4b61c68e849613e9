"""Methods that train on the known images alone, plain or mixed."""

from pydantic import PositiveFloat

from fastood.data.views import Partners, Passes, View
from fastood.methods.base import CLEAN, Method, MixingMethod
from fastood.methods.registry import register_method


@register_method
class Erm(Method):
    """CE(clean, y)."""

    name: str = "erm"


@register_method
class InterMixup(MixingMethod):
    """CE(in_in, lam y + (1 - lam) y'), with a partner of any class (Zhang et al., mixup)."""

    name: str = "inter_mixup"
    partners: Partners = "independent"

    def views(self) -> dict[View, float]:
        return {self.mixed("any_class", self.partners): 1.0}


@register_method
class IntraMixup(MixingMethod):
    """CE(in_in, y), with another image of the same class (Ravikumar et al., intra-class mixup)."""

    name: str = "intra_mixup"
    partners: Partners = "independent"

    def views(self) -> dict[View, float]:
        return {self.mixed("same_class", self.partners): 1.0}


@register_method
class RegMixup(MixingMethod):
    """(CE(clean, y) + CE(in_in, lam y + (1 - lam) y')) / 2, in one pass (Pinto et al., RegMixup)."""

    name: str = "regmixup"
    alpha: PositiveFloat = 10.0
    partners: Partners = "batch"
    passes: Passes = "one"

    def views(self) -> dict[View, float]:
        return {CLEAN: 0.5, self.mixed("any_class", self.partners): 0.5}
