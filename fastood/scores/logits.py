"""Scores that read the logits z, and the head's weights."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fastood.scores.registry import register_score

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs, TrainingSet

TEMPERATURE = {"temperature": (PositiveFloat, 1000.0)}
# Where every validation image is right, the best temperature would be 0.
FITTED_TEMPERATURES = 0.05, 1000.0


@register_score("msp")
def msp(outputs: Outputs) -> Tensor:
    """The maximum softmax probability: `max p`.

    Paper: Hendrycks and Gimpel, <https://arxiv.org/abs/1610.02136>
    """
    return outputs.logits.softmax(1).amax(1)


@register_score("msp_t", settings=TEMPERATURE)
def msp_t(outputs: Outputs) -> Tensor:
    """`max softmax(z / T)`, where `T` is `temperature`. It is the "t=1000" of the TernaryMixOE paper.

    Paper: Fleischmann et al., <https://arxiv.org/abs/2303.17658>
    """
    return (outputs.logits / outputs.settings.temperature).softmax(1).amax(1)


def _fit_temperature(validation: TrainingSet) -> dict[str, Tensor]:
    import torch
    from scipy.optimize import minimize_scalar

    def loss_and_slope(temperature: float) -> tuple[float, float]:
        """The mean CE of z / T, and its derivative in T."""
        loss = slope = 0.0
        for outputs, labels in validation:
            log_p = (outputs.logits / temperature).log_softmax(1)
            own = log_p.gather(1, labels[:, None]).sum()
            loss, slope = loss - own.item(), slope + (own - (log_p.exp() * log_p).sum()).item() / temperature
        return loss / validation.count, slope / validation.count

    if validation.settings.temp_scaling_fit == "best":
        bounds = tuple(map(math.log, FITTED_TEMPERATURES))
        best = minimize_scalar(lambda log: loss_and_slope(math.exp(log))[0], bounds=bounds, method="bounded")
        return {"temperature": torch.tensor(math.exp(best.x), dtype=torch.float64)}

    temperature = torch.tensor(1.5, dtype=torch.float64)

    def closure() -> float:
        loss, slope = loss_and_slope(temperature.item())
        temperature.grad = temperature.new_tensor(slope)
        return loss

    torch.optim.LBFGS([temperature], lr=0.01, max_iter=50).step(closure)
    return {"temperature": temperature}


@register_score(
    "temp_scaling",
    settings={"temp_scaling_fit": (Literal["best", "openood"], "best")},
    fit=_fit_temperature,
    fit_on="validation",
)
def temp_scaling(outputs: Outputs) -> Tensor:
    """`max softmax(z / T)`, with the `T` from 0.05 to 1000 that has the least validation cross-entropy.

    With `temp_scaling_fit: openood`, it takes OpenOOD's 50 small steps toward that from 1.5.

    Paper: Guo et al., <https://arxiv.org/abs/1706.04599>
    """
    return (outputs.logits / outputs.fitted["temperature"]).softmax(1).amax(1)


@register_score("energy")
def energy(outputs: Outputs) -> Tensor:
    """`logsumexp z`, the negative of the energy.

    Paper: Liu et al., <https://arxiv.org/abs/2010.03759>
    """
    return outputs.logits.logsumexp(1)


@register_score("max_logit")
def max_logit(outputs: Outputs) -> Tensor:
    """`max z`.

    Paper: Hendrycks et al., <https://arxiv.org/abs/1911.11132>
    """
    return outputs.logits.amax(1)


@register_score("entropy")
def entropy(outputs: Outputs) -> Tensor:
    """`sum p log p`, the negative of the entropy.

    Paper: Chan et al., <https://arxiv.org/abs/2012.06575>
    """
    log_p = outputs.logits.log_softmax(1)
    return (log_p.exp() * log_p).sum(1)


@register_score(
    "gen",
    settings={"gen_gamma": (Annotated[float, Field(gt=0, le=10)], 0.1), "gen_top": (PositiveInt, 100)},
    grid={"gen_gamma": [0.01, 0.1, 0.5, 1, 2, 5, 10], "gen_top": [10, 50, 100, 200, 500, 1000]},
)
def gen(outputs: Outputs) -> Tensor:
    """GEN: `-sum (p (1 - p))^gamma`, over the `gen_top` largest entries of `p`.

    Paper: Liu et al., GEN: Pushing the Limits of Softmax-Based Out-of-Distribution Detection, CVPR 2023
    """
    p = outputs.logits.softmax(1)
    top, places = p.topk(min(outputs.settings.gen_top, p.shape[1]))
    rest = 1 - top
    # Near p = 1 the difference is all rounding, and a small gamma would magnify that.
    rest[:, 0] = p.scatter(1, places[:, :1], 0.0).sum(1)
    return -(top * rest).pow(outputs.settings.gen_gamma).sum(1)


@register_score(
    "odin",
    settings={**TEMPERATURE, "epsilon": (NonNegativeFloat, 0.0014)},
    needs="perturbation",
    grid={"temperature": [1, 10, 100, 1000], "epsilon": [0.0014, 0.0028]},
)
def odin(outputs: Outputs) -> Tensor:
    """ODIN: `msp_t` of `x - epsilon sign(grad CE(z / T, y)) / std`, with `epsilon` for pixels from 0 to 1.

    Paper: Liang et al., <https://arxiv.org/abs/1706.02690>
    """
    return (outputs.perturbed_logits / outputs.settings.temperature).softmax(1).amax(1)


@register_score("cos")
def cos(outputs: Outputs) -> Tensor:
    """The cosine between `h` and `w_y`. Its angle is the angular margin.

    Paper: Ravikumar et al., <https://ieeexplore.ieee.org/document/10064300/>
    """
    weights = outputs.head_weight[outputs.logits.argmax(1)]
    lengths = outputs.features.norm(dim=1) * weights.norm(dim=1)
    return ((outputs.features * weights).sum(1) / lengths.clamp_min(1e-300)).clamp(-1, 1)


@register_score("mcm", settings={"mcm_temperature": (PositiveFloat, 1.0)})
def mcm(outputs: Outputs) -> Tensor:
    """MCM: `max softmax(c / T)`, where `c` has the cosines between `h` and each `w_c`. It is for zero-shot
    runs.

    Paper: Ming et al., <https://arxiv.org/abs/2211.13445>
    """
    from torch.nn.functional import normalize

    cosines = normalize(outputs.features) @ normalize(outputs.head_weight).T
    return (cosines / outputs.settings.mcm_temperature).softmax(1).amax(1)


@register_score("l2_margin")
def l2_margin(outputs: Outputs) -> Tensor:
    """`z_y / |w_y|`, as in Figure 1 of the intra-class mixup paper.

    Paper: Ravikumar et al., <https://ieeexplore.ieee.org/document/10064300/>
    """
    logit, predicted = outputs.logits.max(1)
    return logit / outputs.head_weight[predicted].norm(dim=1).clamp_min(1e-300)


@register_score("t2fnorm", settings={"t2fnorm_tau": (PositiveFloat, 0.1)})
def t2fnorm(outputs: Outputs) -> Tensor:
    """`max softmax(W h / tau + b)`, for the method of that name. Set `t2fnorm_tau` to the method's `tau`.

    Paper: Regmi et al., <https://arxiv.org/abs/2305.17797>
    """
    scaled = (outputs.logits - outputs.head_bias) / outputs.settings.t2fnorm_tau
    return (scaled + outputs.head_bias).softmax(1).amax(1)
