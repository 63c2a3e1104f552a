"""Move one bag's draws to nearby counts, by importance weights."""

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import Evidence, ReweightedDraws
from bayesbag.fitters.protocol import Move
from bayesbag.fitters.pymc.sampled_fits import SampledFits

_MOST_LOG_WEIGHT_SD, _MOST_FOR_EVIDENCE = 0.9, 1.2
"""Above it, the pair is refitted: reweighting would find its distance a tenth or more too short.
An evidence needs only the weights' mean, which holds up further."""


def _weights(log_weights: Array, limit: float) -> tuple[Array, Array, Array]:
    """Normalised weights, the log of their mean, and the share of the way that they go.

    They go all the way if that keeps the sd of their logs within the limit.
    """
    level = log_weights.mean(1)
    log_weights -= level[:, None]
    draws = log_weights.shape[1]
    share = np.nan_to_num(
        np.minimum(limit * (np.vecdot(log_weights, log_weights) / draws) ** -0.5, 1)
    )
    log_weights[share == 0] = 0
    log_weights[share < 1] *= share[share < 1, None]
    # Single precision is far finer than the draws' own noise, and twice as fast.
    weights = np.exp(log_weights, dtype=np.float32)
    total = weights.sum(1)
    # Normalising by few draws shrinks a change. In each half of them it shrinks twice as much, so
    # the difference undoes it.
    halves = weights.reshape(len(weights), 2, -1)
    factors = 2 / total[:, None] - 0.5 / halves.sum(2)
    weights = (halves * factors[:, :, None]).reshape(weights.shape)
    return weights, np.where(share == 1, level + np.log(total / draws), 0), share


def reweighting(fits: SampledFits, pointwise: Array) -> Move:
    """``pointwise`` is the log-likelihood, as rows x draws."""
    limit = _MOST_LOG_WEIGHT_SD if fits.evidence is None else _MOST_FOR_EVIDENCE

    @np.errstate(all="ignore")
    def move(owners: Array, changes: sparse.csr_array) -> tuple[ReweightedDraws, Array]:
        weights, gain, share = _weights(changes @ pointwise, limit)
        evidence = None
        if fits.evidence is not None:
            evidence = Evidence(log=fits.evidence.log + gain, mcse=fits.evidence.mcse[owners])
        return ReweightedDraws(draws=fits.draws, weights=weights, evidence=evidence), share == 1

    return move


def reweighting_apart(fits: SampledFits, pointwise: Array) -> Move:
    """Weigh the dropped unit and the one that refills the bag each alone, and add the changes.

    Where a unit informs many parameters, that trusts pairs whose joint weights are too uneven.
    The refill is any of many units, so it matters only on average, and may be extrapolated.
    """

    @np.errstate(all="ignore")
    def move(owners: Array, changes: sparse.csr_array) -> tuple[ReweightedDraws, Array]:
        dropped, _, share = _weights(changes.minimum(0) @ pointwise, _MOST_LOG_WEIGHT_SD)
        refilled, _, part = _weights(changes.maximum(0) @ pointwise, _MOST_LOG_WEIGHT_SD)
        trusted = (share == 1) & (part >= 0.5)
        weights = dropped + (refilled - 1 / pointwise.shape[1]) / part.clip(0.5)[:, None]
        return ReweightedDraws(draws=fits.draws, weights=weights.astype(np.float32)), trusted

    return move
