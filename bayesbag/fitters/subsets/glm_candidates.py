"""Models of a yes/no or counted response, whose evidence is Laplace's approximation.

The intercept is flat. The slopes are Normal(0, g c (X'X)^-1) on the bag's centred columns, where
1 / c is the mean Fisher information of its rows under the intercept alone (Sabanés Bové and Held
2011).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, gammaln, ndtri

from bayesbag.common.arrays import Array
from bayesbag.fitters.conjugate.priors import GPrior
from bayesbag.fitters.conjugate.products import DEPENDENT
from bayesbag.fitters.linear_rows import log_constants, mean_response
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.subsets import newton
from bayesbag.fitters.subsets.candidates import Candidates, OneBag
from bayesbag.fitters.subsets.mixture_of_g import NO_CELLS
from bayesbag.fitters.subsets.newton import Fitted, GlmBag, Mode
from bayesbag.fitters.subsets.quadratic import Quadratic
from bayesbag.fitters.subsets.subsets_fits import distinct, packed, unpacked
from bayesbag.resampling.batch import Batch

_FAMILIES = {
    "bernoulli": newton.BINOMIAL,
    "binomial": newton.BINOMIAL,
    "poisson": newton.POISSON,
    "negativebinomial": newton.NEGATIVE_BINOMIAL,
}
_LEAST_WEIGHT = 1e-3
"""Of a row in the stand-in, over the mean. Separated rows have none, which would lose rank."""


def no_mode(bag: int) -> BagError:
    return BagError(
        bag,
        "Newton's method found no mode for one of its models. Look for an extreme count or "
        "offset, and give an exposure as offset(log(exposure)).",
    )


class GlmCandidates(Candidates):
    exact_deletions = False

    @cached_property
    def _family(self) -> int:
        return _FAMILIES[self.design.family]

    @cached_property
    def _constants(self) -> Array:
        return log_constants(self.design.family, self.design.y, self.design.trials)

    def _by_row(self, glm: GlmBag, linear: Array, dispersion: float) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, its slope in the linear predictor, and minus its curvature."""
        if self._family == newton.POISSON:
            mean = mean_response("poisson", linear)
            return glm.y * linear - mean, glm.y - mean, mean
        trials, ways = glm.trials, 0.0
        if self._family == newton.NEGATIVE_BINOMIAL:
            trials, linear = glm.y + np.exp(dispersion), linear - dispersion
            ways = gammaln(trials) - gammaln(np.exp(dispersion))
        chance = expit(linear)
        value = ways + glm.y * linear - trials * np.logaddexp(0, linear)
        return value, glm.y - trials * chance, trials * chance * expit(-linear)

    def _rows_of(self, counts: Array, number: int) -> GlmBag:
        """With no prior yet, and ready to fit the intercept alone."""
        design, held = self.design, np.flatnonzero(counts)
        x = np.ascontiguousarray(self.table[held, :-1].T)
        y, trials, offset, counts = (
            a[held] for a in (design.y, design.trials, design.offset, counts)
        )
        tries, events = counts @ trials, counts @ y
        if not tries:
            raise BagError(number, "it holds no trial at all. Use larger bags.")
        bounded = self._family == newton.BINOMIAL
        if events == 0 or (bounded and events == tries):
            # The flat intercept would run off. Half an event, spread evenly, holds it.
            y = abs(y - trials / tries / 2)
            events = counts @ y
        level = np.log(events / (counts @ np.exp(offset - offset.max()))) - offset.max()
        if bounded:
            level = np.log(events / (tries - events)) - counts @ offset / counts.sum()
        values = np.empty((2, 0))
        if self._family == newton.NEGATIVE_BINOMIAL:
            each, place = np.unique(y, return_inverse=True)
            values, trials = np.array([each, np.bincount(place, counts)]), y
        nothing, guess = np.zeros((1, 1)), np.array([[1, level], [level, 0]])
        null = np.array([level, 0, -np.inf])
        return GlmBag(
            self._family,
            x,
            y,
            trials,
            offset,
            counts,
            values,
            nothing,
            nothing[0],
            guess,
            0.0,
            null,
        )

    def _mode(self, glm: GlmBag, number: int, member: Array) -> tuple[Array, float, float]:
        """One model's coefficients, log alpha and log posterior."""
        fit, out = Mode.room_for(glm), Fitted(np.empty(1), np.zeros((1, len(glm.x))))
        glm = glm._replace(joint=True)
        newton.fit_models(glm, member[None], self.space.starts, self.basis[0], fit, out)
        if np.isnan(out.log_evidence[0]):
            raise no_mode(number)
        dispersed = self._family == newton.NEGATIVE_BINOMIAL
        return out.modes[0], float(fit.at[fit.rank[0]]) if dispersed else 0.0, float(fit.peak[0])

    def one_bag(self, counts: Array, number: int, around: Array | None = None) -> OneBag:
        glm, size = self._rows_of(counts, number), counts.sum()
        at, dispersion, peak = self._mode(glm, number, np.ones(1, bool))
        linear = glm.offset + at[0]
        information = self._by_row(glm._replace(y=self._expected(glm, linear)), linear, dispersion)[
            2
        ]
        assert isinstance(self.prior, GPrior)
        factor = glm.counts @ information / size / (self.prior.g or size)
        scaled = glm.x * np.sqrt(glm.counts)
        products = scaled @ scaled.T
        precision = factor * (products - np.outer(products[0], products[0] / size))
        precision[0], precision[:, 0] = 0, 0
        glm = glm._replace(
            precision=precision,
            least=DEPENDENT * factor * np.diag(products),
            null=np.array([at[0], dispersion, peak]),
        )
        glm = self._expanded(glm, at, dispersion)
        if around is not None and around[1:].any():
            glm = self._expanded(glm, *self._mode(glm, number, around)[:2])
        squares, prior = np.diag(glm.guess)[:-1], np.diag(precision)
        centred = squares - glm.guess[0, :-1] ** 2 / squares[0]
        costs = np.zeros(len(prior))
        np.divide(centred, prior, out=costs, where=prior > glm.least)
        costs = np.log(costs.clip(1)) / 2
        stand_in = Quadratic(
            glm.guess, DEPENDENT * squares, costs, False, np.inf, 0.0, 0.0, 1.0, NO_CELLS
        )
        return OneBag(number, stand_in, float(counts @ self._constants), glm=glm)

    def _expected(self, glm: GlmBag, linear: Array) -> Array:
        """The response at which observed information is Fisher's."""
        return (
            mean_response("poisson", linear) if self._family == newton.NEGATIVE_BINOMIAL else glm.y
        )

    def _expanded(self, glm: GlmBag, at: Array, dispersion: float) -> GlmBag:
        """With the log posterior's quadratic about these coefficients as its guess."""
        linear = at @ glm.x
        _, slope, weight = self._by_row(glm, glm.offset + linear, dispersion)
        weight = weight.clip(_LEAST_WEIGHT * (glm.counts @ weight) / glm.counts.sum())
        rows = np.vstack([glm.x, linear + slope / weight]) * np.sqrt(glm.counts * weight)
        guess = rows @ rows.T
        guess[:-1, :-1] += glm.precision
        return glm._replace(guess=guess, dispersion=dispersion)

    def fitted(self, bag: OneBag, members: Array, with_moments: bool = True) -> Fitted:
        """Fit each model (models x terms)."""
        models, columns = len(members) * with_moments, len(self.basis)
        out = Fitted(
            np.empty(len(members)), np.zeros((models, columns)), np.zeros((models, 2, columns))
        )
        members, fit = np.ascontiguousarray(members), Mode.room_for(bag.glm)
        newton.fit_models(bag.glm, members, self.space.starts, self.basis[0], fit, out)
        if np.isnan(out.log_evidence).any():
            raise no_mode(bag.number)
        return out._replace(log_evidence=out.log_evidence + bag.constant)

    def log_evidence(self, bag: OneBag, members: Array) -> Array:
        return self.fitted(bag, members, with_moments=False).log_evidence

    def draws(self, batch: Batch, members: Array) -> Array:
        """From the normal distribution at each model's mode."""
        noise = ndtri(batch.uniforms("coefficients", members.shape[1], len(self.basis) + 1))
        modes = np.zeros_like(noise)
        for place, (counts, number) in enumerate(zip(batch.counts, batch.bag_ids, strict=True)):
            glm = self.one_bag(counts, number, members[place].mean(0) > 0.5).glm
            models, owners = distinct(packed(members[place]))
            own, fit = unpacked(models, len(self.terms)), Mode.room_for(glm)
            arrays = (own, owners, self.space.starts, fit, modes[place], noise[place])
            if not newton.spread_at_modes(glm._replace(joint=True), *arrays):
                raise no_mode(number)
        both = np.stack([modes + noise, modes - noise], 2)
        both[..., -1] = np.exp(both[..., -1])
        return both

    def without(self, members: Array) -> Callable[[sparse.csr_array], Array]:
        """One Newton step from each model's mode, which serves for rows that move it little."""
        bag = self.whole(members.mean(0) > 0.5)
        glm, models = bag.glm, []
        for member in members:
            at, dispersion, _ = self._mode(glm, bag.number, member)
            columns = np.flatnonzero(at)
            x, at = glm.x[columns], at[columns]
            weight = self._by_row(glm, glm.offset + at @ x, dispersion)[2]
            root = np.linalg.cholesky((x * weight) @ x.T + glm.precision[np.ix_(columns, columns)])
            models.append((columns, at, dispersion, np.linalg.inv(root)))

        def gains(sets: sparse.csr_array) -> Array:
            rows, firsts = sets.indices, sets.indptr[:-1]
            own = glm._replace(x=glm.x[:, rows], y=glm.y[rows], trials=glm.trials[rows])
            found = np.empty((len(members), len(firsts)))
            for place, (columns, at, dispersion, inverse) in enumerate(models):
                x = own.x[columns]
                value, slope, weight = self._by_row(own, glm.offset[rows] + at @ x, dispersion)
                whitened = inverse @ x
                left = (1 - weight * (whitened**2).sum(0)).clip(_LEAST_WEIGHT)
                steps = np.add.reduceat(whitened * (slope / np.sqrt(left)), firsts, 1)
                found[place] = (steps**2).sum(0) / 2 - np.add.reduceat(value, firsts)
            return found.T

        return gains
