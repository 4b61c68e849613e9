"""Turns the seed that a plan holds for a draw into its operations, with torchvision's distributions.

A seed keeps the plan small, and leaves this work to the threads of the rank that needs it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastood.kernels import operations as op
from fastood.kernels.vectors import exact

JITTERS = op.BRIGHTNESS, op.CONTRAST, op.SATURATION, op.HUE
# These three are torchvision's.
ERASED_SHARE, ERASED_RATIO, ERASE_ATTEMPTS = (0.02, 0.33), (0.3, 3.3), 10
# Rotating, greyscale, erasing and the jitters; AugMix's branches and their merging.
MOST_BESIDE_POLICY = 3 + len(JITTERS) + op.CHAINS + 1


class Policy(NamedTuple):
    """Each operation of a chain is one of `kinds`, with one of that kind's `amounts`, all equally likely."""

    kinds: np.ndarray  # int64 [K]
    amounts: np.ndarray  # float64 [K, A]
    fewest: int  # Operations in a chain.
    most: int
    mixes: bool  # Whether there are several chains, which sample bilinearly and are blended, as in AugMix.


class Choices(NamedTuple):
    """In the order in which they apply."""

    rotate: float  # Degrees, either way.
    policy: Policy
    jitter: np.ndarray  # float64 [4]: the strength of each of JITTERS.
    greyscale: float  # A chance.
    erase: float  # A chance.


@exact
def _uniform(state: np.ndarray, low: float, high: float) -> float:
    """SplitMix64 (Steele, Lea and Flood), which costs nothing to seed."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * ((bits >> np.uint64(16)) / 2.0**48)


@exact
def _below(state: np.ndarray, count: int) -> int:
    return int(_uniform(state, 0.0, float(count)))


@exact
def choose_operations(seed: int, choices: Choices, height: int, width: int) -> np.ndarray:
    """[N, OPERATION], for an image of this size."""
    state = np.full(1, seed, np.uint64)
    out = np.zeros((op.CHAINS * choices.policy.most + MOST_BESIDE_POLICY, op.OPERATION))
    count = np.int64(0)
    if choices.rotate:
        out[count, 0], out[count, 1] = op.ROTATE, _uniform(state, -choices.rotate, choices.rotate)
        count += 1
    if choices.policy.mixes:
        count += _choose_mixture(state, choices.policy, out[count:])
    else:
        count += _choose_chain(state, choices.policy, out[count:])
    count += _choose_jitter(state, choices.jitter, out[count:])
    if _uniform(state, 0.0, 1.0) < choices.greyscale:
        out[count, 0], out[count, 1] = op.SATURATION, -1
        count += 1
    if _uniform(state, 0.0, 1.0) < choices.erase:
        count += _choose_erasing(state, height, width, out[count])
    return out[:count]


# Each of these fills the first rows of `out`, and returns their number.
@exact
def _choose_chain(state: np.ndarray, policy: Policy, out: np.ndarray) -> int:
    count = policy.fewest + _below(state, policy.most - policy.fewest + 1)
    for at in range(count):
        which = _below(state, len(policy.kinds))
        out[at, 0] = policy.kinds[which]
        out[at, 1] = policy.amounts[which, _below(state, policy.amounts.shape[1])]
        out[at, 2] = policy.mixes
    return count


@exact
def _choose_mixture(state: np.ndarray, policy: Policy, out: np.ndarray) -> int:
    count = 0
    for chain in range(op.CHAINS):
        out[count, 0], out[count, 1] = op.BRANCH, chain
        count += 1 + _choose_chain(state, policy, out[count + 1 :])
    # Two cuts of a stick give a flat Dirichlet distribution of its three parts.
    kept, one, other = _uniform(state, 0.0, 1.0), _uniform(state, 0.0, 1.0), _uniform(state, 0.0, 1.0)
    out[count, 0], out[count, 1] = op.MERGE, kept
    out[count, 2] = (1 - kept) * min(one, other)
    out[count, 3] = (1 - kept) * abs(one - other)
    out[count, 4] = (1 - kept) * (1 - max(one, other))
    return count + 1


@exact
def _choose_jitter(state: np.ndarray, strengths: np.ndarray, out: np.ndarray) -> int:
    count = 0
    for which, kind in enumerate(JITTERS):
        if strengths[which]:
            place = _below(state, count + 1)  # Fisher and Yates's shuffle, as the list grows.
            out[count, 0], out[count, 1] = out[place, 0], out[place, 1]
            out[place, 0] = kind
            out[place, 1] = _uniform(state, max(-strengths[which], -1.0), strengths[which])
            count += 1
    return count


@exact
def _choose_erasing(state: np.ndarray, height: int, width: int, out: np.ndarray) -> int:
    for _ in range(ERASE_ATTEMPTS):
        area = height * width * _uniform(state, *ERASED_SHARE)
        ratio = math.exp(_uniform(state, math.log(ERASED_RATIO[0]), math.log(ERASED_RATIO[1])))
        lines, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if lines < height and columns < width:
            out[0], out[3], out[4] = op.ERASE, lines, columns
            out[1], out[2] = _below(state, height - lines + 1), _below(state, width - columns + 1)
            return 1
    return 0
