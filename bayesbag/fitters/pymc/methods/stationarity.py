"""Test whether draws are from a density, by the detailed balance of Barker's acceptance rule.

Let x be a draw, y a symmetric proposal from it, and a = sigmoid(logp(y) - logp(x)). If x has that
density, then ``a * f(x, y)`` has mean 0 for every antisymmetric f. It needs no gradient, no
normalizing constant and no mixing between modes.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, stdtrit

from bayesbag.common.arrays import Array, standard_error

_MAX_DRAWS = 4000
_BATCH_COUNT = 20
"""Batch means give standard errors that allow for autocorrelation."""
_FALSE_ALARM_RATE = 1e-7
_MIN_FLUX = 0.05
"""A smaller mean is ignored, however significant: a sampler's own bias can cause it."""
_MAX_LOGP_CHANGE = 10.0
"""Changes in the log density are clipped to this, so that the statistic is bounded."""


def is_stationary(
    compute_logp: Callable[[Array], Array], draws: Array, is_continuous: Array
) -> bool:
    """Return False if ``draws`` (draws x coordinates, in chain order) clearly have another density.

    ``compute_logp`` maps positions to their log densities.
    """
    batch_size = min(len(draws), _MAX_DRAWS) // _BATCH_COUNT
    draw_count = batch_size * _BATCH_COUNT
    positions = draws[np.arange(draw_count) * len(draws) // draw_count]
    logp = compute_logp(positions)
    if not np.isfinite(logp).all():
        return False
    center = np.median(positions, 0)

    def compute_fluxes(steps: Array) -> Array:
        """Return draws x statistics, averaged over the proposals ``positions`` +- ``steps``."""
        fluxes = []
        for sign in (1, -1):
            proposals = positions + sign * steps
            change = compute_logp(proposals)[:, None] - logp[:, None]
            statistics = [
                np.sign(sign * steps),
                np.sign(abs(proposals - center) - abs(positions - center)),
                change.clip(-_MAX_LOGP_CHANGE, _MAX_LOGP_CHANGE),
                np.full_like(change, sign),
            ]
            fluxes.append(expit(change) * np.hstack(statistics))
        return np.mean(fluxes, 0)

    rng = np.random.default_rng(0)
    fluxes = []
    if is_continuous.any():
        differences = rng.permutation(positions) - rng.permutation(positions)
        steps = differences * is_continuous / np.sqrt(is_continuous.sum())
        fluxes.append(compute_fluxes(steps))
        # A shift is small along a random direction. So each half of the draws is also tested along
        # the direction in which the other half drifts, by a step of one sd.
        drifts = (fluxes[0][:, -1:] * steps).reshape(2, draw_count // 2, -1).mean(1)
        lengths = np.linalg.norm(drifts / positions.std(0).clip(1e-300), axis=1, keepdims=True)
        fluxes.append(
            compute_fluxes((drifts / lengths.clip(1e-300))[::-1].repeat(draw_count // 2, 0))
        )
    if not is_continuous.all():
        moved = rng.choice(np.flatnonzero(~is_continuous), (draw_count, 1))
        fluxes.append(compute_fluxes(1.0 * (np.arange(len(is_continuous)) == moved)))
    batch_means = np.hstack(fluxes).reshape(_BATCH_COUNT, batch_size, -1).mean(1)
    critical_value = -stdtrit(_BATCH_COUNT - 1, _FALSE_ALARM_RATE / batch_means.shape[1])
    limits = np.maximum(critical_value * standard_error(batch_means), _MIN_FLUX)
    return bool((abs(batch_means.mean(0)) <= limits).all())
