"""Bags of trials. Trials of one row and outcome are alike, so only their number is drawn."""

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array
from bayesbag.resampling.schemes import BernoulliSubbag, Bootstrap, PoissonBootstrap, Scheme, Subbag
from bayesbag.resampling.units import Units

MOST_SUBBAGGED = 10**9 - 1
"""Trials in a stratum: the limit of NumPy's hypergeometric draws."""
_SHARED_VALUES, _MOST_SHARING = 1024, 128
"""Neighbouring bags share a generator, since starting one costs more than drawing a few counts."""


def refuse_undrawable(units: Units, scheme: Scheme) -> None:
    if not isinstance(scheme, Bootstrap | Subbag | PoissonBootstrap | BernoulliSubbag):
        raise ValueError(f"Trials can be drawn only by bayesbag's own schemes; got {scheme!r}.")
    if isinstance(scheme, Subbag) and units.strata.max() > MOST_SUBBAGGED:
        raise ValueError(
            f"A subbag can be drawn from at most {MOST_SUBBAGGED:,} trials; got "
            f"{units.strata.max():,}. Use bb.BernoulliSubbag(), which is all but the same."
        )


def drawn(units: Units, scheme: Scheme, seed: int, bag_ids: Array) -> Array:
    """How many trials of each kind these bags hold."""
    sharing = int(np.clip(_SHARED_VALUES // len(units), 1, _MOST_SHARING))
    counts, (turn, place) = np.empty((len(bag_ids), len(units))), np.divmod(bag_ids, sharing)
    for own in np.unique(turn):
        rng = np.random.default_rng([seed, sharing, own])
        counts[turn == own] = _several(units, scheme, rng, sharing)[place[turn == own]]
    return counts


def _several(units: Units, scheme: Scheme, rng: np.random.Generator, bags: int) -> Array:
    trials, shape = units.whole, (bags, len(units))
    if isinstance(scheme, PoissonBootstrap):
        return rng.poisson(scheme.rate * trials, shape)
    if isinstance(scheme, BernoulliSubbag):
        return rng.binomial(trials, scheme.p, shape)
    assert isinstance(scheme, Bootstrap | Subbag)
    counts = np.empty(shape)
    for stratum, size in enumerate(scheme.sizes(units.strata)):
        own = units.stratum == stratum
        counts[:, own] = (
            rng.multinomial(size, trials[own] / trials[own].sum(), bags)
            if scheme.repeats
            else rng.multivariate_hypergeometric(trials[own], size, bags)
        )
    return counts


def without_one(
    units: Units, scheme: Scheme | None, counts: Array, dropped: Array, rng: np.random.Generator
) -> sparse.csr_array:
    """Changes to a bag's counts that take one trial of each ``dropped`` kind out of the data.

    How often the bag holds that very trial is drawn here, and may be 0.
    """
    trials, held = units.whole, counts[dropped].astype(int)
    if scheme is not None and scheme.repeats:
        copies = rng.binomial(held, 1 / trials[dropped])
    else:
        copies = np.floor(held / trials[dropped] + rng.random(len(dropped))).astype(int)
    pair, kind, change = np.arange(len(dropped)), dropped, -copies
    if isinstance(scheme, Bootstrap | Subbag):
        refilled, order = pair.repeat(copies), units.by_stratum
        spare = (trials if scheme.repeats else trials - counts.astype(int))[order]
        ends, stratum = np.cumsum(spare), units.stratum[dropped[refilled]]
        totals = np.bincount(units.stratum[order], spare).astype(int)
        chosen = (np.cumsum(totals) - totals)[stratum] + rng.integers(
            totals[stratum] - scheme.repeats
        )
        if scheme.repeats:
            # Past the dropped trial, which is taken to be the last of its kind.
            chosen += chosen >= ends[units.place[dropped[refilled]]] - 1
        gaining = order[np.searchsorted(ends, chosen, side="right")]
        pair, kind = np.append(pair, refilled), np.append(kind, gaining)
        change = np.append(change, np.ones(len(gaining)))
    return sparse.csr_array((change, (pair, kind)), shape=(len(dropped), len(counts)), dtype=float)
