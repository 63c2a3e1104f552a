"""Log means of densities, each with what its Monte Carlo error comes from.

An estimate is an array of (2 + folds) x units: itself, itself without its likely bias, and itself
without each fold of the draws. Any function of estimates is one too, so a total has an error that
allows for shared draws.
"""

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.influence.probe import jackknife

FOLDS = 16
SIZE = 2 + FOLDS

_KEPT = np.vstack([np.ones((2, FOLDS)), 1 - np.eye(FOLDS)])
_DEEPEST = 8
"""A fold's log mean counts as no further below that of all."""


def exact(values: Array) -> Array:
    return np.tile(values, (SIZE, 1))


def independent(values: Array, errors: Array, rng: np.random.Generator) -> Array:
    """An estimate of values with these errors, which owe nothing to each other."""
    signs = rng.permuted(np.tile(np.arange(FOLDS)[:, None] % 2 * 2 - 1, len(values)), axis=0)
    return np.vstack([values, values, values + signs * errors / np.sqrt(FOLDS - 1)])


def peak(logs: Array, axis: int | tuple[int, ...] = 0) -> Array:
    """A finite level to take off before ``exp``."""
    top = logs.max(axis)
    return np.where(np.isfinite(top), top, 0)


@np.errstate(all="ignore")
def from_sums(sums: Array, weights: Array, level: Array) -> Array:
    """From each fold's sum of weighted densities, over exp(``level``), and of their weights."""
    estimate = np.log(_KEPT @ sums / (_KEPT @ weights))
    below = np.fmin(estimate[0] - np.log(sums / weights), _DEEPEST)
    gap = (below * weights).sum(0) / weights.sum(0)
    # The log of a mean is too low: by 1 / 15 of what the folds' own are lower still, or by more
    # where a few draws decide it. The second rule is that of lognormal densities.
    estimate[1] += np.maximum(gap / (FOLDS - 1), gap * gap.clip(max=2) / 2)
    return estimate + level


@np.errstate(all="ignore")
def log_mean(logs: Array) -> Array:
    """Of draws x units. A fold is a run of draws, for they may be a chain."""
    top, fold = peak(logs), np.arange(len(logs)) * FOLDS // len(logs)
    in_fold = 1.0 * (fold == np.arange(FOLDS)[:, None])
    return from_sums(in_fold @ np.exp(logs - top), in_fold.sum(1, keepdims=True), top)


@np.errstate(all="ignore")
def error_of(estimate: Array) -> Array:
    """The Monte Carlo error, bias included. NaN where the estimate is not finite."""
    apart = estimate[1:] - estimate[0]
    error = np.hypot(jackknife(apart)[1], apart[0])
    return np.where(np.isfinite(estimate[0]), np.fmin(error, np.inf), np.nan)
