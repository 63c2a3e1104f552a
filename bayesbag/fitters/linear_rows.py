"""What a regression's coefficients say of some rows, in each family."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln

from bayesbag.common.arrays import Array
from bayesbag.fitters.predictive import Responses, ResponseType, RowModel, Seed
from bayesbag.inputs.regression_rows import RegressionRows
from bayesbag.inputs.response_scale import ResponseScale
from bayesbag.resampling.units import Units

_LARGEST_LINEAR = 600.0
"""Whose exponential is still a number."""
_LARGEST_COUNT = 1e18
"""The largest mean from which NumPy draws counts."""


def mean_response(family: str, linear: Array) -> Array:
    """For one trial, from the linear predictor."""
    if family == "gaussian":
        return linear
    if family in ("bernoulli", "binomial"):
        return expit(linear)
    return np.exp(linear.clip(max=_LARGEST_LINEAR))


def log_constants(family: str, y: Array, trials: Array) -> Array:
    """Of counts: each row's share of the log-likelihood that no parameter enters."""
    bounded = family in ("bernoulli", "binomial")
    return (gammaln(trials + 1) - gammaln(trials - y + 1) if bounded else 0) - gammaln(y + 1)


@dataclass(frozen=True)
class LinearRows(RowModel):
    """A draw has the coefficients of the columns, and then sigma or a negative binomial's alpha.

    Two more values are the shape and the scale of sigma^2, given the coefficients.
    """

    given: RegressionRows

    def __post_init__(self) -> None:
        vars(self).update(rows=self.given.rows, name=self.given.response, observed=self.given.y)

    def compute_scale(self) -> ResponseScale:
        return (self.given.compute_scale or super().compute_scale)()

    def prepare_replication(self) -> tuple[RowModel, ResponseType]:
        is_binomial = self.given.family == "binomial"
        return self, ResponseType(trials=self.given.trials if is_binomial else None)

    def _linear(self, draws: Array) -> tuple[Array, Array]:
        """With sigma or alpha."""
        columns = self.given.x.shape[1]
        linear = draws[:, :columns] @ self.given.x.T
        linear += self.given.offset
        return linear, draws[:, columns, None]

    def joint_density(self, draws: Array, units: Units | None) -> Array:
        """Of each unit's rows with sigma integrated out, which few draws would not do for an
        outlier."""
        squares, (shape, scale) = self._linear(draws)[0], draws.T[-2:, :, None]
        rows: Array = np.ones(1)
        squares -= self.given.y
        squares *= squares
        if units is not None and units.unit_of_row is not None:
            squares, rows = units.totals(squares), np.bincount(units.unit_of_row)
        sizes, place = np.unique(rows / 2, return_inverse=True)
        constants = gammaln(shape + sizes) - gammaln(shape) - sizes * np.log(2 * np.pi * scale)
        squares /= 2 * scale
        np.log1p(squares, out=squares)
        squares *= -(shape + rows / 2)
        squares += constants[:, place]
        return squares

    def responses(self, draws: Array, seed: Seed) -> Responses:
        family, trials, (linear, noise) = self.given.family, self.given.trials, self._linear(draws)
        mean, rng = mean_response(family, linear), np.random.default_rng(seed)
        observation: Array | None
        if family == "gaussian":
            observation = mean + noise * rng.standard_normal(mean.shape)
        elif family in ("bernoulli", "binomial"):
            observation = None if trials is None else rng.binomial(trials.astype(int), mean)
        else:
            rate = mean if family == "poisson" else rng.gamma(noise, mean / noise)
            observation = rng.poisson(rate.clip(max=_LARGEST_COUNT))
        return Responses(mean, observation)

    @np.errstate(all="ignore")
    def log_density(self, draws: Array, seed: Seed) -> Array:
        family, y, trials = self.given.family, self.given.y, self.given.trials
        assert y is not None and trials is not None
        if draws.shape[1] > self.given.x.shape[1] + 1:
            return self.joint_density(draws, None)
        linear, noise = self._linear(draws)
        if family == "gaussian":
            linear -= y
            linear *= linear
            linear /= -2 * noise**2
            linear -= np.log(noise * np.sqrt(2 * np.pi))
            return linear
        constants = log_constants(family, y, trials)
        if family == "poisson":
            return constants + y * linear - mean_response(family, linear)
        if family == "negativebinomial":
            values, place = np.unique(y, return_inverse=True)
            constants = constants + (gammaln(values + noise) - gammaln(noise))[:, place]
            trials, linear = y + noise, linear - np.log(noise)
        soft = linear.clip(0) + np.log1p(np.exp(-abs(linear)))
        return constants + y * linear - trials * soft
