"""The test behind the verdict: does an estimate vary more than its posterior says?

With r the sampling variance over the posterior variance, it tests r <= 1. The estimate of r is a
sum over units of squared influences, so it is taken as a chi-square with the degrees of freedom
that their spread gives.
"""

from enum import Enum, auto

import numpy as np
from scipy.special import gammainc, gammaincc

LEVEL = 0.05
"""The chance of any false alarm. Variables share it equally, and so do the values of each."""

_NOTABLE = 1.2
"""A smaller r makes intervals under 10% too narrow."""
_LEAST_FREEDOM = 10
"""With less, the test would mostly miss intervals that are half the width that they should be."""
_SUSPICIOUS = 3
"""An r that clears nothing, even where chance could explain it."""


class Finding(Enum):
    OVERCONFIDENT = auto()
    CLEAR = auto()
    WIDE = auto()
    """Wider than resampling requires."""
    TOO_FEW = auto()
    """There are too few units to tell."""
    UNDEFINED = auto()
    """The counts were given, or the bags do not differ."""
    LEFT_OUT = auto()
    """A constant, or a local value."""


def tested(between: float, noise: float, summed: float, freedom: float, level: float) -> Finding:
    """``between`` is r from the bags, with the relative Monte Carlo error ``noise``. ``summed`` is
    r from the units' influence, or NaN.

    With many parameters for their units the first is too high and the second too low, so an alarm
    needs both.
    """
    if np.isnan(between):
        return Finding.UNDEFINED
    if not freedom > 0:
        return Finding.TOO_FEW
    half, least = 1 / (2 / freedom + noise**2), np.fmin(between, summed)
    if least > _NOTABLE and gammaincc(half, half * least) < level:
        return Finding.OVERCONFIDENT
    if freedom < _LEAST_FREEDOM or between > _SUSPICIOUS:
        return Finding.TOO_FEW
    most = np.fmax(between, summed)
    wide = most < _NOTABLE**-2 and gammainc(half, half * most) < level
    return Finding.WIDE if wide else Finding.CLEAR
