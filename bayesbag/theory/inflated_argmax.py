"""The stable set of Soloff, Barber and Willett, "Building a stable classifier with the inflated
argmax".

Model j is in it if the weights w are nearer than eps, in L2, to some v in which v_j leads every
other entry by eps / sqrt(2). Two w that are nearer than eps to each other share a model.
"""

import math

import numpy as np

from bayesbag.common.arrays import Array


def threshold(weights: Array, eps: float) -> Array:
    """The weight above which a model is in the set. Models are the last axis.

    The nearest v cuts the leading weights down to one level, and lifts v_j by their sum. At the
    threshold the squares of the cuts and of the lift add up to eps^2.
    """
    top = weights.max(-1, keepdims=True)
    # Measured from the top, so that a tiny eps loses no digits.
    falls = np.sort(top - weights, -1)
    counts = np.arange(1, falls.shape[-1] + 1)
    sums, squares = np.cumsum(falls, -1), np.cumsum(falls**2, -1)
    cuts = counts * falls - sums
    reached = cuts**2 + counts * falls**2 - 2 * falls * sums + squares <= eps**2
    cut = reached.sum(-1, keepdims=True)
    mean, square = (np.take_along_axis(each, cut - 1, -1) / cut for each in (sums, squares))
    spread = np.sqrt((cut + 1) * (eps**2 / cut + mean**2 - square).clip(0))
    return (top - mean + eps / math.sqrt(2) - spread)[..., 0]


def two_way_margin(eps: Array | float) -> Array | float:
    """How far from one half the weight of one of two models must be, for it to stand alone."""
    return eps / (2 * math.sqrt(2))
