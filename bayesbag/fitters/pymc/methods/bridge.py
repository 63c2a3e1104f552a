"""Log evidence from posterior draws, by bridge sampling (Meng and Wong 1996)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, ndtri

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import Evidence
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import Target


_BATCHES = 16
"""Runs of a chain whose means give its error: long enough to be nearly independent."""
_ITERATIONS = 25
"""Of the bridge's fixed point, which gains about a digit with each."""
_SHARED_VARIANCE = 0.65
"""Of the mean of two halves, over that of one. Independent halves would give 0.5, but each is
fitted to the other."""
_MOST_UNSHRUNK = 8
"""Parameters. With so few, the noise in their correlations does no harm."""


def bridge_evidence(density: Target, batch: Batch, positions: Array) -> Evidence:
    """The log evidence of each bag and its standard error, from (bags, draws, coordinates).

    Each half of the draws is bridged to a normal fitted to the other half, since a fit to the
    same draws would be biased. The posterior is first made symmetric about that normal's mean
    (Meng and Schilling's Warp-III), which removes the error that skewness causes.
    """
    size = positions.shape[2]
    half = positions.shape[1] // (2 * _BATCHES) * _BATCHES
    halves = positions[:, :half], positions[:, -half:]
    estimates, variances = [], []
    for side in (0, 1):
        fit = _normal_fit(halves[side])
        proposed = ndtri(batch.uniforms(f"bridge {side}", half, size))
        scores = np.concatenate([fit.scores(halves[1 - side]), proposed], 1)
        there, mirrored = (density.values(fit.at(sign * scores), batch.counts) for sign in (1, -1))
        log_ratio = np.logaddexp(there, mirrored) - np.log(2) + (scores**2).sum(2) / 2
        estimate, variance = bridged(*np.split(log_ratio + fit.log_volume[:, None], 2, 1))
        estimates.append(estimate)
        variances.append(variance)
    return Evidence(
        log=np.mean(estimates, 0), mcse=np.sqrt(np.mean(variances, 0) * _SHARED_VARIANCE)
    )


def bridged(posterior: Array, proposal: Array) -> tuple[Array, Array]:
    """The log ratio of two normalising constants, and its variance, from the log ratio of the
    densities at as many draws from each (cases x draws, a multiple of 16)."""
    estimate = np.median(posterior, 1, keepdims=True)
    for _ in range(_ITERATIONS):
        up, down = expit(proposal - estimate), expit(estimate - posterior)
        estimate = estimate + np.log(up.mean(1) / down.mean(1))[:, None]
    # Batch means, because the posterior draws are a Markov chain.
    batched = down.reshape(len(down), _BATCHES, -1).mean(2)
    return estimate[:, 0], (
        up.var(1) / up.mean(1) ** 2 / up.shape[1]
        + batched.var(1, ddof=1) / down.mean(1) ** 2 / _BATCHES
    )


def _normal_fit(positions: Array) -> Gaussians:
    """With correlations shrunk by as much as their noise calls for."""
    draws, size = positions.shape[1:]
    mean, spread = positions.mean(1), positions.std(1)
    scores = (positions - mean[:, None]) / spread[:, None]
    correlation = scores.mT @ scores / draws
    sizes, axes = np.linalg.eigh(correlation)
    # Eigenvalues inside the Marchenko-Pastur band are what pure noise gives.
    width = np.sqrt(2 * size / draws)
    noise = (sizes > (1 - width) ** 2) & (sizes < (1 + width) ** 2) & (size > _MOST_UNSHRUNK)
    level = (sizes * noise).sum(1, keepdims=True) / noise.sum(1, keepdims=True).clip(1)
    sizes = np.where(noise, level, sizes.clip(1e-14))
    return Gaussians(mean, spread[:, :, None] * axes * np.sqrt(sizes)[:, None, :])
