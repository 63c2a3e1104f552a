"""One scalar's posterior in every bag, and their average: as closed forms, or as draws."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayesbag.common.arrays import Array, chunks, systematic_choice
from bayesbag.density.families import Marginal
from bayesbag.density.grid import Density, are_discrete
from bayesbag.density.scales import Scale

_FEWEST_POINTS, _MOST_POINTS = 1024, 2**14
"""The grid's size: fine enough for a smooth curve, and capped since every bag is evaluated."""
_POINTS_PER_SD = 16
"""Near the centre, for the narrowest bag: enough that chords follow its slope."""
_TAIL = 1e-9
"""The mass left off each end of the grid: far less than any distance that is reported."""
_HEAVY_TAILS = 20
"""Interquartile ranges in the grid's span from which it takes an asinh. A normal has 9."""
_INSIDE_BOUND = 1e-300
"""Keeps the grid off a bound at 0, where a log or the density is infinite."""
_BLOCK_VALUES = 2**16
"""Bags x grid points evaluated at once, so that they stay in the processor's cache."""
_MOST_ON_A_GRID, _NARROWEST = 2**15, 2**8
_LEAST_GAP = 1e-6
"""In interquartile ranges. Next to a bound, closer neighbours differ only by rounding."""
_CHORD_TO_TANGENT = 1.001
"""A chord is a little less steep than the steepest tangent."""
_STARTING_BAGS = 64
"""Bags whose quantiles start Newton's method where the moments cannot. A rough start will do."""
_MOST_STEPS = 200
"""Of Newton's method. It needs a few, but the bisection that it falls back on needs many."""
_LAST_STEP = 3e-4
"""In normal scores. Newton squares the error, so a step this small leaves about 1e-8."""
_MANY_BAGS, _LAST_STEP_OF_MANY = 2000, 0.02
"""Among this many bags a step is costly, and one this small leaves about 1e-5."""


class Mixture(ABC):
    """The weighted average of one scalar's posteriors in the bags."""

    probability: Array
    """Each bag's weight."""

    @property
    @abstractmethod
    def bag_moments(self) -> tuple[Array, Array]:
        """Each bag's mean and variance."""

    @abstractmethod
    def quantile(self, q: Array) -> Array:
        """The values below which the shares ``q`` of the average lie."""

    @abstractmethod
    def density(self) -> Density:
        """The average, on a grid."""

    @abstractmethod
    def of_bags(self, which: Array) -> "Mixture":
        """The average of some of the bags."""

    @abstractmethod
    def bag_cdf(self, x: float) -> Array:
        """Each bag's probability of ``x`` or less."""

    def _renormalised(self, which: Array) -> Array:
        return self.probability[which] / self.probability[which].sum()

    @cached_property
    def mean(self) -> float:
        """The average of the bags' means."""
        means = self.bag_moments[0]
        origin = means[0] if np.isfinite(means[0]) else 0.0
        return float(origin + self.probability @ (means - origin))

    @cached_property
    @np.errstate(invalid="ignore")
    def spread_of_means(self) -> float:
        """The variance of the bags' means."""
        return float(self.probability @ (self.bag_moments[0] - self.mean) ** 2)

    @property
    def between_variance(self) -> float:
        """The same, less any part that is Monte Carlo error within the bags."""
        return self.spread_of_means

    @cached_property
    def variance(self) -> float:
        """The mean variance within a bag, plus the variance of the bags' means."""
        return float(self.probability @ self.bag_moments[1]) + self.spread_of_means


@dataclass(frozen=True, eq=False)
class ExactMixture(Mixture):
    """Each bag's posterior is a member of one closed-form family."""

    components: Marginal
    probability: Array

    @cached_property
    def bag_moments(self) -> tuple[Array, Array]:
        return self.components.moments()

    def of_bags(self, which: Array) -> "ExactMixture":
        return ExactMixture(self.components[which], self._renormalised(which))

    @np.errstate(divide="ignore")
    def bag_cdf(self, x: float) -> Array:
        return self.components.cdf(np.clip(x, *self.components.support))

    @np.errstate(all="ignore")
    def quantile(self, q: Array) -> Array:
        """By Newton's method on the normal score of the mixture's distribution function."""
        if len(self.probability) == 1:
            return self.components.ppf(q)
        score, (low, high) = ndtri(q), (np.full(len(q), end) for end in self.components.support)
        x = self.mean + np.sqrt(self.variance) * score
        if not ((low < x) & (x < high)).all():
            x = np.median(self.components[:_STARTING_BAGS].ppf(q[:, None]), 1)
        bracketed, active = False, np.arange(len(q))
        small = _LAST_STEP if len(self.probability) < _MANY_BAGS else _LAST_STEP_OF_MANY
        for _ in range(_MOST_STEPS):
            at = x[active]
            reached = ndtri((self.components.cdf(at[:, None]) @ self.probability).clip(0, 1))
            pdf = self.components.pdf(at[:, None]) @ self.probability
            miss = score[active] - reached
            low[active[miss > 0]], high[active[miss < 0]] = at[miss > 0], at[miss < 0]
            x[active] = at + miss * np.exp(-(reached**2) / 2) / np.sqrt(2 * np.pi) / pdf
            lost = ~((low <= x) & (x <= high) & np.isfinite(x))
            if lost.any() and not bracketed:
                each, bracketed = self.components.ppf(q[:, None]), True
                low, high = np.fmax(low, each.min(1)), np.fmin(high, each.max(1))
            x = np.where(lost, (low + high) / 2, x)
            active = active[(lost[active] | ~(np.abs(miss) < small)) & (x[active] != at)]
            if not len(active):
                break
        return x

    @property
    def thinned(self) -> "ExactMixture":
        """Few enough bags to evaluate on a grid. They are evenly spread by their means, and so
        miss the average by far less than as many bags at random would."""
        return self if len(self.probability) <= _MOST_ON_A_GRID else self._fewer

    @cached_property
    def _fewer(self) -> "ExactMixture":
        means, variances = self.bag_moments
        order = np.argsort(means, kind="stable")
        chosen = order[systematic_choice(self.probability[order], _MOST_ON_A_GRID - _NARROWEST)]
        # The narrowest carry no weight, but set the slope that a guarantee assumes.
        chosen = np.append(chosen, np.argsort(variances)[:_NARROWEST])
        weights = np.arange(len(chosen)) < len(chosen) - _NARROWEST
        return ExactMixture(self.components[chosen], weights / weights.sum())

    def density(self) -> Density:
        if self.thinned is not self:
            return self.thinned.density()
        ends = self.quantile(np.array([_TAIL, 0.25, 0.5, 0.75, 1 - _TAIL]))
        low, high = self.components.support
        ends = ends.clip(low + _INSIDE_BOUND, np.nextafter(high, low))
        scale = Scale(low, high)
        first, lower, centre, upper, last = scale.forward(ends)
        if last - first > _HEAVY_TAILS * (upper - lower) > 0:
            scale = Scale(low, high, centre, upper - lower)
        span = scale.forward(ends[[0, -1]])
        # The grid must resolve the narrowest bag, not only their average.
        narrowest = np.sqrt(np.nanmin(np.append(self.bag_moments[1], np.inf)))
        central = _POINTS_PER_SD * (ends[3] - ends[1]) / narrowest
        needed = central * np.ptp(span) / np.ptp(scale.forward(ends[1:4]))
        points = int(np.clip(np.nan_to_num(needed), _FEWEST_POINTS, _MOST_POINTS))
        grid = np.unique(
            scale.backward(np.linspace(span[0], span[1], points)).clip(ends[0], ends[-1])
        )
        pdf, steepest = np.zeros(len(grid)), 0.0
        for part in chunks(len(self.probability), _BLOCK_VALUES // len(grid)):
            each = self.components[part, None].pdf(grid)
            pdf += self.probability[part] @ each
            if self.components.bounded_slope():
                gaps = np.diff(grid).clip(_LEAST_GAP * (ends[3] - ends[1]))
                steepest = max(steepest, (np.abs(np.diff(each)).max(0) / gaps).max())
        return Density(grid, pdf, float(steepest * _CHORD_TO_TANGENT) or None)


@dataclass(frozen=True, eq=False)
class SampledMixture(Mixture):
    """Each bag's posterior is a row of draws."""

    draws: Array
    """Bags x draws."""
    probability: Array
    bounds: tuple[float, float] | None = None

    @cached_property
    def bag_moments(self) -> tuple[Array, Array]:
        return self.draws.mean(1), self.draws.var(1)

    def of_bags(self, which: Array) -> "SampledMixture":
        return SampledMixture(self.draws[which], self._renormalised(which), self.bounds)

    def bag_cdf(self, x: float) -> Array:
        return (self.draws <= x).mean(1)

    @property
    def between_variance(self) -> float:
        # The first and last thirds of a bag's draws err almost independently.
        third = self.draws.shape[1] // 3
        if not third:
            return np.nan
        first, second = (
            part.mean(1) - self.mean for part in (self.draws[:, :third], self.draws[:, -third:])
        )
        return max(float(self.probability @ (first * second)), 0.0)

    @cached_property
    def pooled(self) -> Array:
        """Draws of the average, in the order of the bags."""
        draws, probability = self.draws.ravel(), self.probability
        if probability.min() == probability.max():
            return draws
        return draws[systematic_choice(probability.repeat(self.draws.shape[1]), len(draws))]

    def quantile(self, q: Array) -> Array:
        if not are_discrete(self.draws):
            return np.quantile(self.pooled, q)
        return np.quantile(self.pooled + 0, q, method="inverted_cdf")

    def density(self) -> Density:
        return Density.from_draws(self.pooled, self.bounds)
