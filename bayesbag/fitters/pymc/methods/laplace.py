"""The cheapest method: Newton steps to a bag's mode, then importance sampling around it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp, ndtri

from bayesbag.common.arrays import Array, normalised, systematic_choice
from bayesbag.common.stages import stage
from bayesbag.fitters.fits import Evidence
from bayesbag.fitters.pymc.methods.climbing import from_mode
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.known_modes import KnownModes
from bayesbag.fitters.pymc.methods.method import Attempt, FirstMethod, Guide, Method
from bayesbag.fitters.pymc.methods.mixture_sampling import (
    MOST_PARETO_K,
    heavy_scores,
    log_heavy,
    pareto_k,
)
from bayesbag.fitters.pymc.methods.short_chain import ShortChain
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import JaxDensity, SmoothTarget
    from bayesbag.fitters.pymc.compiled.samplers import Samplers


_LEAST_PROPOSALS = 64
"""With fewer, the efficiency is too noisy to be a check."""
_LEAST_EFFICIENCY = 0.75
"""The effective sample size of the weights, as a share of the proposals."""
_TAIL_SDS = 3
"""How far out along each parameter the tails are probed."""
_MOST_TAIL_EXCESS = 1.2
"""The log of posterior over proposal out there. More hides enough mass to widen the sd."""
_MOST_LOG_RATIO_SD = 0.5
"""Of posterior over proposal, across draws from the posterior: an efficiency of about 0.78."""
_NEAR_NORMAL_SD, _WHOLE_EFFICIENCY = 0.3, 0.9
"""The stricter limits of that sd, and of the efficiency, for a fit that no chain checks."""
_HEAVY_DRAWS, _DEGREES = 512, 3
"""From the Student t distribution that looks for mass which the normal one misses."""
_PROPOSALS_FOR_TAIL = 1000
"""From so many, Pareto k is precise enough to be a check too."""
_WHOLE_PROPOSALS = 2048
"""For the evidence of all the data, whose error no average over bags reduces."""
_FLAT_SD, _FLAT_TAILS, _FLAT_PAIRS = 0.03, 0.3, 8
"""Log weights with such an sd cannot move a mean by more sds than that. A bag shows it with so
many pairs, and with probes that differ by so little."""


@dataclass(frozen=True)
class Laplace(FirstMethod):
    flat: bool = False
    """Whether the weights for all the data were as good as equal. A bag whose first few and whose
    tails are so too needs no more passes over its rows."""

    name = "laplace"
    description = "Laplace + importance sampling"
    checks = ("efficiency", "tail_excess")
    evidence_draws = _LEAST_PROPOSALS

    def cost(self, guide: Guide) -> int:
        return 1

    def attempt(self, samplers: Samplers, guide: Guide, batch: Batch, draws: int) -> Attempt:
        return importance_sample(samplers.smooth, guide.modes.take(0), batch, draws, self.flat)

    def fallback(self, guide: Guide, evidence: bool) -> Method:
        # Heavier tails mend most failures, for far less than a chain long enough to bridge.
        return KnownModes(contested=False) if evidence else ShortChain(careful=True)

    def whole_evidence(self, samplers: Samplers, guide: Guide, whole: Batch) -> Evidence | None:
        attempt = self.attempt(samplers, guide, whole, _WHOLE_PROPOSALS)
        return attempt.evidence if attempt.passed[0] else None


@np.errstate(all="ignore")
def importance_sample(
    density: SmoothTarget, mode: Gaussians, batch: Batch, draws: int, flat: bool = False
) -> Attempt:
    fits, _, converged = from_mode(density, batch.counts, mode)
    size, pairs = len(mode.mean), -(-max(draws, _LEAST_PROPOSALS) // 2)
    # Mirrored pairs cancel the noise in a bag's mean, and the skewness in its evidence.
    half = ndtri(batch.uniforms("laplace", pairs, 1, size))
    proposed = np.concatenate([half, -half], 2).reshape(len(batch), 2 * pairs, size)
    # Few draws seldom reach a heavy tail, so the tails are probed on purpose.
    outward = _TAIL_SDS * fits.scale / np.linalg.norm(fits.scale, axis=2, keepdims=True)
    scores = np.concatenate([proposed, outward, -outward, np.zeros_like(half[:, 0])], 1)
    positions = fits.at(scores)
    log_ratio, weighed = _log_ratios(density, batch.counts, positions, scores, pairs, flat)
    log_weights = log_ratio[:, : 2 * pairs]
    tail_excess = log_ratio[:, 2 * pairs : -1].max(1) - log_ratio[:, -1]
    weights = np.nan_to_num(normalised(log_weights), nan=1.0)
    efficiency = 1 / (2 * pairs * (weights**2).sum(1))
    passed = converged & (efficiency >= _LEAST_EFFICIENCY) & (tail_excess <= _MOST_TAIL_EXCESS)
    if 2 * pairs >= _PROPOSALS_FOR_TAIL:
        passed &= np.array([pareto_k(own) <= MOST_PARETO_K for own in weights])
    kept = systematic_choice(weights, draws, batch.uniforms("resample", 1))
    by_pair = weights.reshape(len(batch), pairs, 2).sum(2) * pairs
    return Attempt(
        np.take_along_axis(positions, kept[:, :, None], 1),
        passed,
        {"efficiency": efficiency, "tail_excess": tail_excess},
        Evidence(
            log=logsumexp(log_weights, 1) - np.log(2 * pairs) + fits.log_volume,
            mcse=by_pair.std(1, ddof=1) * np.sqrt((pairs - 1) / (weighed - 1) / weighed),
        ),
    )


def _log_ratios(
    density: SmoothTarget, counts: Array, positions: Array, scores: Array, pairs: int, flat: bool
) -> tuple[Array, Array]:
    """Of posterior over proposal, at the pairs and the probes; and how many pairs were weighed."""
    ratios, weighed = (scores**2).sum(2) / 2, np.full(len(counts), pairs)
    if not flat:
        return ratios + density.values(positions, counts), weighed
    rest = slice(2 * _FLAT_PAIRS, 2 * pairs)
    first = np.delete(np.arange(ratios.shape[1]), rest)
    ratios[:, first] += density.values(positions[:, first], counts)
    drawn, probes = ratios[:, : rest.start], ratios[:, rest.stop :]
    even = (drawn.std(1) < _FLAT_SD) & (np.ptp(probes, axis=1) < _FLAT_TAILS)
    if not even.all():
        ratios[~even, rest] += density.values(positions[~even, rest], counts[~even])
    ratios[even, rest], weighed[even] = drawn[even].mean(1, keepdims=True), _FLAT_PAIRS
    return ratios, weighed


def suits(density: JaxDensity, mode: Gaussians, positions: Array) -> bool:
    """Whether the Laplace fit to all the data matches draws from their posterior.

    Draws from the posterior show the mass that a proposal misses. Its own draws cannot.
    """
    return bool(_log_ratio(density, mode, mode.scores(positions)).std() < _MOST_LOG_RATIO_SD)


def _log_ratio(density: JaxDensity, mode: Gaussians, scores: Array) -> Array:
    counts = np.ones((1, len(density.graph.rows.labels)))
    return density.values(mode.at(scores)[None], counts)[0] + (scores**2).sum(1) / 2


@stage("importance sampling")
@np.errstate(all="ignore")
def all_but_normal(
    density: JaxDensity, mode: Gaussians, whole: Batch, draws: int
) -> tuple[Laplace, Attempt] | None:
    """The bags' method and the fit to all the data, if that needs no chain.

    As in ``suits``, the Laplace fit is held against the posterior itself. That is reached here by
    weighting draws with far heavier tails.
    """
    scores = heavy_scores(whole.generator("heavy tails"), _HEAVY_DRAWS, len(mode.mean), _DEGREES)
    log_ratio = _log_ratio(density, mode, scores)
    weights = normalised(log_ratio - (scores**2).sum(1) / 2 - log_heavy(scores, _DEGREES))
    edgeless = bool(np.isfinite(log_ratio).all())
    log_ratio, weights = log_ratio[weights > 0], weights[weights > 0]
    sd = np.sqrt(weights @ (log_ratio - weights @ log_ratio) ** 2)
    if not (len(weights) and sd < _NEAR_NORMAL_SD):
        return None
    attempt = importance_sample(density, mode, whole, draws)
    if not attempt.passed[0] or attempt.checks["efficiency"][0] < _WHOLE_EFFICIENCY:
        return None
    return Laplace(flat=edgeless and bool(sd < _FLAT_SD)), attempt
