"""Each kind of random choice has its own stream, so that adding a view leaves the others as they were."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    VALIDATION = 1
    RESERVE = 2
    ORDER = 3
    ANCHORS = 4
    OUTLIER_CYCLE = 5
    VIEW = 6
    BALANCE = 7
    MARGINS = 8
    BANK = 9
    TRANSFORM = 10
    TEST = 11
    SCAN = 12
    EXAMPLES = 13
    THRESHOLDS = 14
    SAMPLE = 15


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))
