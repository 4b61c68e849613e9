"""Methods that train on the known images alone, plain or mixed."""

from pydantic import PositiveFloat

from fastood.data.views import Partners, Passes, View
from fastood.methods.base import CLEAN, Method, MixingMethod
from fastood.methods.registry import register_method


@register_method
class Erm(Method):
    """Plain training, or empirical risk minimisation: `CE(clean, y)`."""

    name: str = "erm"


@register_method
class InterMixup(MixingMethod):
    """Mixup with a partner of any class: `CE(in_in, lam y + (1 - lam) y')`.

    Paper: Zhang et al., <https://openreview.net/forum?id=r1Ddp1-Rb>
    """

    name: str = "inter_mixup"
    partners: Partners = "independent"
    """With `batch`, a known partner is another image of the same step, so a streamed set decodes no extra
    image."""

    def views(self) -> dict[View, float]:
        return {self.mixed("any_class", self.partners): 1.0}


@register_method
class IntraMixup(MixingMethod):
    """Intra-class mixup, with another image of the same class: `CE(in_in, y)`.

    Paper: Ravikumar et al., <https://ieeexplore.ieee.org/document/10064300/>
    """

    name: str = "intra_mixup"
    partners: Partners = "independent"
    """As for `inter_mixup`."""

    def views(self) -> dict[View, float]:
        return {self.mixed("same_class", self.partners): 1.0}


@register_method
class RegMixup(MixingMethod):
    """RegMixup: `(CE(clean, y) + CE(in_in, lam y + (1 - lam) y')) / 2`.

    Paper: Pinto et al., <https://arxiv.org/abs/2206.14502>
    """

    name: str = "regmixup"
    alpha: PositiveFloat = 10.0
    partners: Partners = "batch"
    """As for `inter_mixup`."""
    passes: Passes = "one"

    def views(self) -> dict[View, float]:
        return {CLEAN: 0.5, self.mixed("any_class", self.partners): 0.5}
