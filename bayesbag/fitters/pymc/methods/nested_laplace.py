"""A method for a hierarchy's evidence: draw its few scales, then the rest from a Laplace fit.

Both are only proposals. Importance weights make the result exact, and are checked as usual.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logsumexp

from bayesbag.common.arrays import Array, chunks, digest, normalised, systematic_choice
from bayesbag.common.stages import stage
from bayesbag.fitters.fits import Evidence
from bayesbag.fitters.pymc.methods.arrow import Arrow, arrow_of, climbed
from bayesbag.fitters.pymc.methods.bridge import bridge_evidence
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.method import Attempt, FirstMethod, Guide, Method
from bayesbag.fitters.pymc.methods.mixture_sampling import (
    MOST_PARETO_K,
    MixtureSampling,
    Sampled,
    attempt_of,
    pareto_k,
)
from bayesbag.fitters.pymc.methods.scale_proposals import SERIES, Proposal, first_proposal
from bayesbag.fitters.pymc.methods.short_chain import ShortChain
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import JaxDensity
    from bayesbag.fitters.pymc.compiled.samplers import Samplers

_MOST_SCALES, _MOST_PARAMETERS = 7, 4000
_ERROR, _USUAL_DRAWS = 0.039, 128
"""The most, of a log evidence, where so many draws are asked for. Four times as many halve it."""
_WHOLE_DRAWS = 16 * _USUAL_DRAWS
"""For all the data, whose error no average over bags reduces."""
_FIRST_ROUND, _LATER_ROUNDS, _MOST_PROPOSALS = 48, 12, 32
"""The last is in units of the draws asked for."""
_EARLY_TRUST = (0.15, 0.6)
"""What a draw of the first rounds counts for, whose proposals are still poor."""
_PAIRS, _NORMAL_GAP = 6, 0.05
"""Mirrored draws of the rest at each value of the scales. Once their log weights have all been
this close, the rest is taken for normal, and one pair serves."""
_CHUNK_VALUES = 2**19
_AGREEING_ERRORS, _AGREEING_NATS = 4, 0.05


class Nest(NamedTuple):
    scales: Array
    """Their coordinates."""
    arrow: Arrow
    """Of all the others."""
    centre: Array
    """The standard posterior's mean."""
    first: Proposal


def nest_of(samplers: Samplers, pool: Array) -> Nest | None:
    return samplers.kept(("nest", digest(pool)), lambda: _nest(samplers.smooth, pool))


def _nest(density: JaxDensity, pool: Array) -> Nest | None:
    from bayesbag.fitters.pymc.methods.funnel_search import scales_of

    counts, size = np.ones((1, len(density.graph.rows.labels))), pool.shape[1]
    if size > _MOST_PARAMETERS:
        return None
    scales = np.array(scales_of(density, counts, pool), int)
    if not 0 < len(scales) <= min(_MOST_SCALES, size - 1):
        return None
    if (arrow := arrow_of(density, counts, pool, np.setdiff1d(np.arange(size), scales))) is None:
        return None
    return Nest(scales, arrow, pool.mean(0), first_proposal(pool[:, scales]))


@dataclass(frozen=True)
class NestedLaplace(FirstMethod):
    name = "nested"
    description = "importance sampling over the scales"
    checks = MixtureSampling.checks
    evidence_draws = _USUAL_DRAWS

    def cost(self, guide: Guide) -> int:
        return 16

    def fallback(self, guide: Guide, evidence: bool) -> Method:
        return ShortChain(careful=True)

    def attempt(self, samplers: Samplers, guide: Guide, batch: Batch, draws: int) -> Attempt:
        nest = nest_of(samplers, guide.pool)
        assert nest is not None
        bags = (batch[bag : bag + 1] for bag in range(len(batch)))
        return attempt_of([_sampled(samplers.smooth, nest, bag, draws) for bag in bags])

    @stage("importance sampling")
    def whole_evidence(self, samplers: Samplers, guide: Guide, whole: Batch) -> Evidence | None:
        """Only if a bridge from the chains' draws agrees: they show mass that proposals miss."""
        attempt = self.attempt(samplers, guide, whole, _WHOLE_DRAWS)
        own, bridged = attempt.evidence, bridge_evidence(samplers.density, whole, guide.pool[None])
        assert own is not None
        allowed = _AGREEING_ERRORS * np.hypot(own.mcse, bridged.mcse) + _AGREEING_NATS
        return own if attempt.passed[0] and abs(own.log - bridged.log)[0] < allowed[0] else None


class _Round(NamedTuple):
    """For each value of the scales that was drawn."""

    modes: Array
    log_mass: Array
    """The density integrated over the rest, without bias."""
    draws: Array
    """One of its draws of the rest, chosen by weight."""
    gap: Array
    """Between the largest and the least of their log weights."""


def _integrated(
    density: JaxDensity,
    arrow: Arrow,
    bag: Batch,
    starts: Array,
    pairs: int,
    rng: np.random.Generator,
) -> _Round:
    modes, fits = climbed(density, bag.counts, arrow, starts, normal=pairs == 1)
    half = rng.normal(size=(len(starts), pairs, len(arrow.units))) * arrow.real
    offsets = fits.offsets(half)
    positions = arrow.moved(modes, np.concatenate([offsets, -offsets], 1))
    logs = density.values(positions.reshape(1, -1, modes.shape[1]), bag.counts)
    logs = logs.reshape(len(starts), -1) + np.tile((half**2).sum(2) / 2, 2)
    logs = np.nan_to_num(logs + fits.log_volume(arrow)[:, None], nan=-np.inf, neginf=-np.inf)
    chosen = (logs + rng.gumbel(size=logs.shape)).argmax(1)
    return _Round(
        modes,
        np.logaddexp.reduce(logs, 1) - np.log(2 * pairs),
        positions[np.arange(len(starts)), chosen],
        np.ptp(logs, axis=1),
    )


@np.errstate(all="ignore")
def _sampled(density: JaxDensity, nest: Nest, bag: Batch, draws: int) -> Sampled:
    """Rounds of proposals, each fitted to those before it, and each an estimate of its own.

    To weigh all the draws by one mixture of the proposals would count against a draw the ones that
    were fitted to it. That takes 0.03 off the log evidence of four scales.
    """
    rng, scales, wanted = bag.generator("nested"), nest.scales, max(draws, _USUAL_DRAWS)
    error, known = _ERROR * np.sqrt(_USUAL_DRAWS / wanted), nest.centre[None]
    proposal = nest.first
    size, pairs, worth, log_weights = _FIRST_ROUND, _PAIRS, 0.0, np.empty(0)
    parts: list[_Round] = []
    at_once = _CHUNK_VALUES // (len(nest.arrow.units) * 2 * _PAIRS)
    for trust in (*_EARLY_TRUST, *[1] * _LATER_ROUNDS):
        own, log_proposal = proposal.drawn(size, rng)
        starts = known[_nearest(known[:, scales], own, proposal.main)]
        starts[:, scales] = own
        for part in chunks(len(starts), at_once):
            parts.append(_integrated(density, nest.arrow, bag, starts[part], pairs, rng))
        found = _Round(*map(np.concatenate, zip(*parts, strict=True)))
        values, total, worth = found.modes[:, scales], len(found.modes), worth + trust * len(own)
        log_weights = np.append(
            log_weights, found.log_mass[-len(own) :] - log_proposal + np.log(trust)
        )
        weights = np.nan_to_num(normalised(log_weights), nan=1.0)
        effective, tail = 1 / (weights**2).sum(), np.inf
        # As if the draws were independent. To stop by the series' own noisy spread would bias it.
        shortfall = max((1 / effective - 1 / total) / error**2, wanted / effective)
        if shortfall <= 1 and (tail := pareto_k(weights)) <= MOST_PARETO_K:
            break
        if total >= _MOST_PROPOSALS * wanted or not np.isfinite(log_weights).any():
            break
        heavy = weights > 0.01 / total
        known, pairs = found.modes[heavy], _PAIRS
        if found.gap[heavy].max() < _NORMAL_GAP:
            pairs = 1
        proposal = proposal.refitted(values, found.log_mass, weights)
        size = SERIES * int(total * np.clip(0.5 * (shortfall - 1), 0.2, 1.5) / SERIES)
    kept = found.draws[rng.permutation(systematic_choice(weights, draws, rng.random()))]
    by_series = np.bincount(np.arange(total) % SERIES, weights)
    # Even draws err no more than independent ones, whatever a few series happen to show.
    mcse = np.sqrt(min(by_series.var(ddof=1) * SERIES, max(1 / effective - 1 / total, 0)))
    return Sampled(
        kept, effective, tail, tail <= MOST_PARETO_K, logsumexp(log_weights, b=1 / worth), mcse
    )


def _nearest(known: Array, values: Array, fit: Gaussians) -> Array:
    """For each of the scales' ``values``, the known ones from whose mode the climb is shortest."""
    return KDTree(fit.scores(known)[0]).query(fit.scores(values)[0])[1]
