"""Importance sampling from Student t distributions at all of a bag's modes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from bayesbag.common.arrays import Array, normalised, systematic_choice
from bayesbag.fitters.fits import Evidence
from bayesbag.fitters.pymc.methods.gaussians import Gaussians, stacked
from bayesbag.fitters.pymc.methods.method import Attempt, Guide, Method
from bayesbag.fitters.pymc.methods.mixing import diagnostics
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import JaxDensity, Target
    from bayesbag.fitters.pymc.compiled.samplers import Samplers


DEGREES = 4
"""Tails heavier than most posteriors', with a variance that is still finite."""
_LEAST_EFFECTIVE = 400
"""Effective draws, which give each mode's share to about 0.025."""
_ROUND_SIZES = (1, 2, 4, 8, 8, 16, 16, 32, 32, 32)
"""Proposals in each round, in units of twice the effective draws needed."""
_DEFENSIVE_SHARE = 0.2
"""Of the proposals, spread evenly, so that a component that looks light is still explored."""
_ADDED_COMPONENTS = 4
"""After a round that fails: one at each of the heaviest draws."""
_DRAWS_TO_REFIT = 5
"""Effective draws per parameter that a component must claim before it is moved."""
MOST_PARETO_K = 0.7
"""Above it, the weights' tail is too heavy for their effective number to be believed."""
_HARMLESS_WEIGHT = 4
"""Times the mean weight. If none is larger, the weights have no tail to speak of."""


class Sampled(NamedTuple):
    positions: Array
    effective_draws: float
    pareto_k: float
    passed: bool
    log_evidence: float
    mcse: float


class MixtureSampling(Method):
    """A method that says where each bag's modes are, and samples around all of them."""

    name = "modes"
    description = "importance sampling at each mode"
    checks = ("effective_draws", "pareto_k")
    evidence_draws = 256

    @abstractmethod
    def proposals(
        self, density: JaxDensity, modes: Gaussians, batch: Batch
    ) -> Iterable[Sequence[Gaussians]]:
        """For each bag, the components to start from. ``modes`` are those of the full data."""

    def attempt(self, samplers: Samplers, guide: Guide, batch: Batch, draws: int) -> Attempt:
        density = samplers.smooth
        found = [
            mixture_sample(density, stacked(parts), batch[bag : bag + 1], draws)
            for bag, parts in enumerate(self.proposals(density, guide.modes, batch))
        ]
        return attempt_of(found)


def attempt_of(bags: Sequence[Sampled]) -> Attempt:
    each = {name: np.array([getattr(bag, name) for bag in bags]) for name in Sampled._fields}
    return Attempt(
        each["positions"],
        each["passed"],
        {name: each[name] for name in MixtureSampling.checks},
        Evidence(log=each["log_evidence"], mcse=each["mcse"]),
    )


def pareto_k(weights: Array) -> float:
    """The shape of the tail of weights that sum to 1 (Vehtari et al. 2024); 0 if they have none."""
    if weights.max() * len(weights) < _HARMLESS_WEIGHT:
        return 0.0
    return float(diagnostics().pareto_khat(weights[None] * len(weights), r_eff=1, tail="right"))


def least_effective(draws: int) -> int:
    return max(2 * draws, _LEAST_EFFECTIVE)


def judged(log_weights: Array, draws: int) -> tuple[Array, float, float, bool]:
    """The weights, their effective number, their Pareto k, and whether they pass."""
    weights = np.nan_to_num(normalised(log_weights), nan=1.0)
    effective = 1 / (weights**2).sum()
    tail = pareto_k(weights) if effective >= least_effective(draws) else np.inf
    return weights, effective, tail, tail <= MOST_PARETO_K


def heavy_scores(rng: np.random.Generator, count: int, size: int, degrees: int = DEGREES) -> Array:
    """Draws from the standard Student t distribution."""
    return rng.normal(size=(count, size)) / np.sqrt(rng.chisquare(degrees, (count, 1)) / degrees)


def log_heavy(scores: Array, degrees: int = DEGREES) -> Array:
    """Their log density, plus the log volume of a standard normal distribution."""
    size = scores.shape[-1]
    power = (degrees + size) / 2
    constant = gammaln(power) - gammaln(degrees / 2) - size / 2 * np.log(degrees / 2)
    return constant - power * np.log1p((scores**2).sum(-1) / degrees)


@np.errstate(all="ignore")
def mixture_sample(density: Target, proposal: Gaussians, batch: Batch, draws: int) -> Sampled:
    """For one bag, with more components and more proposals until the weights pass."""
    rng, size = batch.generator("modes"), proposal.mean.shape[1]
    heights = density.values(proposal.mean[None], batch.counts)[0] + proposal.log_volume
    shares = normalised(heights)
    for total in 2 * least_effective(draws) * np.array(_ROUND_SIZES):
        shares = (1 - _DEFENSIVE_SHARE) * shares + _DEFENSIVE_SHARE / len(shares)
        source = systematic_choice(shares, total, rng.random())
        scores = heavy_scores(rng, total, size)
        positions = np.concatenate(
            [proposal.take(k).at(scores[source == k]) for k in range(len(shares))]
        )
        parts = np.log(shares)[:, None] + log_student_t(proposal, positions)
        log_weights = density.values(positions[None], batch.counts)[0] - logsumexp(parts, 0)
        weights, effective, tail, passed = judged(log_weights, draws)
        if passed:
            break
        # The heaviest draws show mass that no component covers: each gets one of its own.
        heaviest = np.argsort(-weights)[:_ADDED_COMPONENTS]
        added = Gaussians(positions[heaviest], proposal.scale[parts[:, heaviest].argmax(0)])
        proposal, shares = _refitted(proposal, positions, normalised(parts, 0) * weights)
        proposal, shares = stacked([proposal, added]), np.append(shares, weights[heaviest])
        shares /= shares.sum()
    kept = rng.permutation(systematic_choice(weights, draws, rng.random()))
    # Each component gave a fixed number of draws, so only the spread within it is error.
    variance = sum(weights[source == k].var() * (source == k).sum() for k in np.unique(source))
    log_evidence = logsumexp(log_weights) - np.log(total)
    return Sampled(positions[kept], effective, tail, passed, log_evidence, np.sqrt(variance))


def log_student_t(fits: Gaussians, positions: Array) -> Array:
    """Components x positions."""
    return log_heavy(fits.scores(positions)) - fits.log_volume[:, None]


def _refitted(proposal: Gaussians, positions: Array, claims: Array) -> tuple[Gaussians, Array]:
    """Move each component to the weighted draws that it claims (population Monte Carlo)."""
    mean, scale = proposal.mean.copy(), proposal.scale.copy()
    for k, claim in enumerate(claims):
        if claim.sum() ** 2 > _DRAWS_TO_REFIT * positions.shape[1] * (claim**2).sum():
            scores = proposal.take(k).scores(positions)
            mean[k] = np.average(positions, 0, claim)
            scale[k] = scale[k] @ np.linalg.cholesky(
                np.atleast_2d(np.cov(scores.T, aweights=claim))
            )
    return Gaussians(mean, scale), claims.sum(1) / claims.sum()
