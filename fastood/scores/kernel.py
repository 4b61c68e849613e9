"""The two scores of the kernel head. Recipes import this module, so it needs no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from fastood.scores.registry import KERNEL_DISTANCE, KERNEL_HEAD, register_score

if TYPE_CHECKING:
    from torch import Tensor

    from fastood.scores.outputs import Outputs

SETTINGS = {"kernel_floor": (PositiveFloat, 1.0)}
LIKE_NOTHING = {KERNEL_HEAD: 0.0, KERNEL_DISTANCE: -1.0}  # With one class, an image unlike all known ones.


def head_score(by_class: Tensor, deviation: Tensor) -> Tensor:
    return (by_class.amax(1) if by_class.shape[1] > 1 else 1) - deviation


def distance_score(deviation: Tensor) -> Tensor:
    return -deviation


@register_score(KERNEL_HEAD, settings=SETTINGS, needs="kernel")
def kernel_head(outputs: Outputs) -> Tensor:
    """The kernel head's largest output, less its deviation. With one class, 1 less the deviation.

    It is low between the classes, and low far from them all. Each feature is divided by the root of its
    variance plus `kernel_floor` times the mean variance, so a lower floor lets the quiet ones count for more.
    """
    return head_score(*outputs.kernel_answer)


@register_score(KERNEL_DISTANCE, settings=SETTINGS, needs="kernel")
def kernel_distance(outputs: Outputs) -> Tensor:
    """The negative of the kernel head's deviation, which does not depend on the labels.

    Paper: Rasmussen and Williams, equation 2.26, <https://gaussianprocess.org/gpml/>
    """
    return distance_score(outputs.kernel_answer[1])
