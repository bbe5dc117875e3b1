"""Randomness is a function of (seed, purpose, position), never of what was drawn before."""

from enum import IntEnum

import numpy as np


class Chance(IntEnum):
    """What random numbers are drawn for. Stored results depend on the values: never renumber."""

    HOLD_OUT = 1
    REHEARSAL = 2
    EPOCH = 3
    GENERATOR_EPOCH = 4
    SYNTHESIS = 5
    SHOTS = 6
    TEST_SHARE = 7
    SESSION = 8
    HEAD = 9
    DROPOUT = 10
    CLASS_ORDER = 11
    SHOT_DRAW = 12
    MIXING = 13
    ADDITIONS = 14


def generator(seed: int, purpose: Chance, position: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, purpose, position])
