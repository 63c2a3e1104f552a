"""Each unit's log-likelihood, with the parameters that it alone informs integrated out.

Without its unit such a parameter follows its prior, whose draws seldom come near the data.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from bayesbag.common.arrays import Array, differs
from bayesbag.fitters.predictive import Seed, UnitDensities
from bayesbag.fitters.protocol import SHARED
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.locality import nudges
from bayesbag.fitters.pymc.methods.mixing import thinned
from bayesbag.resampling.units import Units

_MOST_INTEGRATED = 16
"""Parameters of one unit. With more, a few proposals are no better than the draw itself."""
_PROPOSALS, _DEGREES = 7, 5
"""For each draw, from Student t distributions at the unit's prior and at its posterior."""
_SEEN = 16
"""Standard draws, whose discrete values go with the second."""
_STEPS, _REACH = 2, 3
"""Newton steps to each of those, and how many of its sds a step may move or widen it."""

_Function = Callable[[Array], Array]


def unit_densities(samplers: Samplers, units: Units, owners: Array, pool: Array) -> UnitDensities:
    """``owners`` are the units of the coordinates, and ``pool`` the standard draws."""
    graph, noncentred = samplers.graph, samplers.noncentred

    def likelihood(positions: Array) -> Array:
        rows = samplers.density.pointwise(positions)
        # PyMC checks the parameters of all rows at once, and an omitted row's may be invalid.
        if (invalid := ~np.isfinite(rows.sum(1))).any():
            key = ("row by row", noncentred.tobytes())
            apart = samplers.kept(key, lambda: graph.row_by_row(noncentred))
            rows[invalid] = np.fmax(apart(positions[invalid])[0], -np.inf)
        return units.totals(rows)

    plain = UnitDensities(lambda positions, _: likelihood(positions))
    if not 0 < (most := np.bincount(owners[owners != SHARED]).max(initial=0)) <= _MOST_INTEGRATED:
        return plain
    parts = samplers.kept(("prior parts", noncentred.tobytes()), samplers.density.prior_parts)
    shares = _shares(parts, pool[0], nudges(samplers.density, pool[0]), owners, len(units))
    if shares is None:
        return plain
    spread = np.empty((4, pool.shape[1]))
    for slot in graph.slots:
        values = pool[:, slot.span]
        figures = (values.mean(), values.std(), values.min(), values.max()) if slot.size else (0,)
        spread[:, slot.span] = np.array(figures)[:, None]
    integral = _Integral(
        likelihood, lambda at: parts(at) @ shares, owners, graph.continuous, pool, spread
    )
    return UnitDensities(integral, int(1 + _PROPOSALS + _STEPS * (1 + 2 * most)))


def _shares(
    parts: _Function, position: Array, moves: Array, owners: Array, units: int
) -> sparse.csr_array | None:
    """Parts of the prior x units: which reads whose parameters. None if one reads two units'.

    Half of the units are moved at a time, by each bit of their numbers.
    """
    bits = np.arange(units.bit_length())[:, None]
    halves = [(owners != SHARED) & (owners >> bits & 1 == side) for side in (0, 1)]
    before = parts(position[None])
    low, high = (differs(parts(position + moves * half), before) for half in halves)
    if (low & high).any():
        return None
    [read] = np.nonzero(low[0] | high[0])
    owner = (high[:, read] << bits).sum(0)
    return sparse.csr_array((np.ones(len(read)), (read, owner)), shape=(before.size, units))


class _Proposal(NamedTuple):
    """Independent Student t values along each unit's axes."""

    axes: Array
    """Units x parameters x axes."""
    centre: Array
    """Draws x units x axes, as is ``width``."""
    width: Array

    def at(self, scores: Array) -> Array:
        return np.einsum("upa,dua->dup", self.axes, self.centre + self.width * scores)

    def log_density(self, values: Array, free: Array) -> Array:
        along = np.einsum("uap,dup->dua", np.linalg.inv(self.axes), values)
        scores = (along - self.centre) / self.width
        each = (_DEGREES + 1) / 2 * np.log1p(scores**2 / _DEGREES) + np.log(self.width)
        return -(each * free).sum(2) - np.linalg.slogdet(self.axes)[1]


class _Integral:
    """By importance sampling, for all units at once.

    The draw's own values are among the proposals. That makes the estimate unbiased where they
    come from the prior, and its reciprocal unbiased where they come from the posterior, however
    poor the other proposals are.
    """

    def __init__(
        self,
        likelihood: _Function,
        prior: _Function,
        owners: Array,
        continuous: Array,
        pool: Array,
        spread: Array,
    ) -> None:
        """``spread`` has the mean, sd, least and most of each coordinate's whole variable."""
        self._likelihood, self._prior = likelihood, prior
        order = np.argsort(owners, kind="stable")[(owners == SHARED).sum() :]
        self._units, sizes = np.unique(owners[order], return_counts=True)
        self._real = np.arange(sizes.max()) < sizes[:, None]
        self._place = np.zeros(self._real.shape, int)
        self._place[self._real] = order
        self._free = free = self._real & continuous[self._place]
        mean, sd, self._least, self._most = spread[:, self._place]
        self._seen, self._discrete = thinned(pool, _SEEN)[:, self._place], self._real & ~free
        own, eye = pool[:, self._place] * free, np.eye(sizes.max())
        apart = (own - own.mean(0)).transpose(1, 0, 2)
        covariance = apart.mT @ apart / len(pool) * (1 + 1e-6 * eye) + eye * ~free[:, None]
        self._starts = [
            (eye * np.where(free, sd, 1)[:, None], np.where(free, mean, pool[0, self._place])),
            (np.linalg.cholesky(covariance), np.where(free, own.mean(0), pool[0, self._place])),
        ]

    def _of(self, function: _Function, draws: Array, values: Array) -> Array:
        positions = draws.copy()
        positions[:, self._place[self._real]] = values[:, self._real]
        return np.fmax(function(positions)[:, self._units], -np.inf)

    def _log_seen(self, values: Array) -> Array | float:
        """The chance of each unit's discrete values among standard draws, over a uniform one."""
        if not self._discrete.any():
            return 0.0
        same = sum(((values == own) | ~self._discrete).all(2) for own in self._seen)
        settings = np.where(self._discrete, self._most + 1 - self._least, 1).prod(1)
        return np.log(same / len(self._seen) * settings)

    def _fitted(self, function: _Function, draws: Array, axes: Array, start: Array) -> _Proposal:
        centre = np.tile(np.linalg.solve(axes, start[..., None])[..., 0], (len(draws), 1, 1))
        proposal, free = _Proposal(axes, centre, np.ones_like(centre)), self._free
        for _ in range(_STEPS):
            here = self._of(function, draws, proposal.at(np.zeros(1)))[..., None]
            steps = np.eye(free.shape[1])[:, None] * free
            up, down = (
                np.dstack([self._of(function, draws, proposal.at(sign * each)) for each in steps])
                for sign in (1, -1)
            )
            known = np.isfinite(up + down + here) & free
            widening = np.where(known, 2 * here - up - down, 1).clip(_REACH**-2) ** -0.5
            move = np.where(known, (up - down) / 2 * widening**2, 0)
            reach = _REACH * widening.clip(1)
            centre = proposal.centre + proposal.width * move.clip(-reach, reach)
            proposal = _Proposal(axes, centre, proposal.width * widening)
        return proposal

    @np.errstate(all="ignore")
    def __call__(self, draws: Array, seed: Seed) -> Array:
        rng, found = np.random.default_rng(seed), self._likelihood(draws)
        wide, narrow = (
            self._fitted(function, draws, *start)
            for function, start in zip(
                (self._prior, lambda at: self._prior(at) + self._likelihood(at)),
                self._starts,
                strict=True,
            )
        )
        values, weights, heights = draws[:, self._place], [], [found[:, self._units]]
        for turn in range(1 + _PROPOSALS):
            if turn:
                scores = rng.standard_t(_DEGREES, values.shape)
                side = rng.random((*values.shape[:2], 1)) < 0.5
                whole = np.floor(rng.uniform(self._least, self._most + 1, values.shape))
                seen = self._seen[rng.integers(len(self._seen), size=len(draws))]
                whole = np.where(side, whole, seen)
                values = np.where(side, wide.at(scores), narrow.at(scores))
                values = np.where(self._free, values, whole)
                heights.append(self._of(self._likelihood, draws, values))
            both = np.logaddexp(
                wide.log_density(values, self._free),
                narrow.log_density(values, self._free) + self._log_seen(values),
            )
            weights.append(self._of(self._prior, draws, values) - both)
        found[:, self._units] = logsumexp(np.add(weights, heights), 0) - logsumexp(weights, 0)
        return found
