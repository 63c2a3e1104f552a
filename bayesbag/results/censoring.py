"""Censor replicates as the data were censored, and estimate survival quantiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array


class CensoredSample(NamedTuple):
    """Data sets as they are recorded. Each array has shape (data sets, values)."""

    values: Array
    is_left_censored: Array
    is_right_censored: Array


def censor_values(values: Array, lower: Array | float, upper: Array | float) -> CensoredSample:
    """Clip ``values`` to the limits. As in ``pm.Censored``, a value at a limit is censored."""
    return CensoredSample(np.clip(values, lower, upper), values <= lower, values >= upper)


def draw_upper_limits(
    observed: Array, limits: Array, draw_count: int, rng: np.random.Generator
) -> Array:
    """Return right-censoring limits for replicates, broadcastable to (draw_count, values).

    ``limits`` are the likelihood's. Where they are only placeholders in the uncensored rows, such
    a row's limit is drawn from the Kaplan-Meier estimate of the censoring distribution, given that
    it exceeds the row's value. That assumes censoring that is independent of the response.
    """
    is_censored = observed >= limits
    if not _has_placeholder_limits(observed, limits, is_censored):
        return limits
    times, censored_counts = np.unique(observed[is_censored], return_counts=True)
    at_risk_counts = len(observed) - np.searchsorted(np.sort(observed), times)
    survival = np.cumprod(1 - censored_counts / at_risk_counts)
    survival_at_value = np.append(1, survival)[np.searchsorted(times, observed, "right")]
    quantiles = survival_at_value * rng.random((draw_count, len(observed)))
    # The estimate may leave mass beyond the last censoring time, which censors nothing.
    drawn = np.append(times, np.inf)[np.searchsorted(-survival, -quantiles)]
    if (limits[~is_censored] == limits[~is_censored][0]).all():
        drawn = np.minimum(drawn, limits)
    return np.where(is_censored, limits, drawn)


def draw_lower_limits(
    observed: Array, limits: Array, draw_count: int, rng: np.random.Generator
) -> Array:
    """Return left-censoring limits, as the mirror image of ``draw_upper_limits``."""
    return -draw_upper_limits(-observed, -limits, draw_count, rng)


def _has_placeholder_limits(observed: Array, limits: Array, is_censored: Array) -> bool:
    """Return True if the limits were derived from the outcome, as ``where(censored, t, inf)`` is.

    Then all uncensored rows have one limit that censors no row, or one distance to their limit.
    """
    if is_censored.all() or not is_censored.any():
        return False
    uncensored_limits = limits[~is_censored]
    if (uncensored_limits == uncensored_limits[0]).all():
        return bool(uncensored_limits[0] not in limits[is_censored])
    distances = uncensored_limits - observed[~is_censored]
    return bool(np.isfinite(distances).all() and np.allclose(distances, distances[0]))


def estimate_survival_quantiles(
    times: Array, is_censored: Array, probabilities: Sequence[float]
) -> Array:
    """Return Kaplan-Meier quantiles of right-censored times, of shape (data sets, quantiles).

    A quantile that the estimate does not reach is the largest time.
    """
    order = np.lexsort((is_censored, times))
    times = np.take_along_axis(times, order, 1)
    is_event = ~np.take_along_axis(is_censored, order, 1)
    value_count = times.shape[1]
    cdf = 1 - np.cumprod(1 - is_event / np.arange(value_count, 0, -1), 1)
    # The tolerance absorbs the rounding of the product.
    indices = np.column_stack([(cdf < level - 1e-9).sum(1) for level in probabilities])
    return np.take_along_axis(times, indices.clip(max=value_count - 1), 1)
