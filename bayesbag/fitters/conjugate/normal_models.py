"""Conjugate models of one normal sample.

Sums are of deviations from the data's mean, so data near 1e9 with spread 1 keep their digits.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, ndtri

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.density import families
from bayesbag.fitters.conjugate.conjugate_model import ConjugateModel, Uniforms
from bayesbag.fitters.conjugate.student import log_student
from bayesbag.fitters.conjugate.typical import typical
from bayesbag.fitters.predictive import Responses
from bayesbag.inputs.regression_rows import new_values, rows_in
from bayesbag.inputs.tables import numbers, table_of

_WEAK_PRIOR_SDS = 10
"""The default prior sd of a mean, in sigmas: it then weighs a hundredth of one row."""
_TINY = 1e-300
"""The least divisor, so that an empty bag has a mean of 0 and gets the prior."""


class _NormalSample(ConjugateModel):
    continuous = True

    def __init__(self, y: ArrayLike, prior_mean: float | None, missing: str) -> None:
        table, rows = table_of(missing, y=y)
        y = numbers("y", table["y"])
        self._origin, self._spread = float(y.mean()), float(y.std()) or 1.0
        self._typical = y[typical(y)]
        self.prior_mean = (
            float(self._typical.mean())
            if prior_mean is None
            else validate.number("prior_mean", prior_mean)
        )
        super().__init__(y, self._powers(y), rows)

    def _powers(self, y: Array) -> Array:
        return (y - self._origin)[:, None] ** np.arange(3)

    def on_new_rows(self, new: object) -> Self:
        table = new_values(new, ["y"])
        y = numbers("y", table["y"])
        return self._with_rows(y, self._powers(y), rows_in(table))

    def _replicated(self, mu: Array, sigma: Array | float, rng: np.random.Generator) -> Responses:
        mean = np.broadcast_to(mu[:, None], (len(mu), len(self.observed)))
        return Responses(mean, rng.normal(mean, np.reshape(sigma, (-1, 1))))

    def _update(self, sums: Array, prior_count: float) -> tuple[Array, Array, Array]:
        """With the prior as ``prior_count`` more rows: their count, mean and sum of squares."""
        count, total, squares = sums.T
        mean = total / np.maximum(count, _TINY)
        gap, both = self.prior_mean - self._origin - mean, count + prior_count
        squares = np.maximum(squares - total * mean, 0) + gap**2 * count * prior_count / both
        return both, self._origin + (mean + gap * prior_count / both), squares


class NormalMean(_NormalSample):
    """``y ~ Normal(mu, sigma)`` with ``sigma`` known and ``mu ~ Normal(prior_mean, prior_sd)``.

    The prior is worth k = (sigma / prior_sd)^2 rows. For a bag of m rows the posterior of ``mu``
    is normal, with mean (k prior_mean + sum(y)) / (k + m) and variance sigma^2 / (k + m).
    Defaults are the same in every bag, and the prior's centre ignores gross outliers.

    Args:
        y: A number for each row. A Series gives the rows their labels.
        sigma: By default, the data's standard deviation.
        prior_mean: By default, the data's mean.
        prior_sd: By default 10 times ``sigma``, or 10 times the distance from ``prior_mean`` to
            the data's mean if that is larger.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.

    Raises:
        ValueError: If a value is missing or not finite, or ``sigma`` or ``prior_sd`` is not
            above 0.

    Examples:
        >>> import bayesbag as bb
        >>> model = bb.conjugate.NormalMean([1, 2, 3], sigma=1, prior_mean=0, prior_sd=1)
        >>> mean, variance = model.moments()["mu"]
        >>> mean.tolist(), variance.tolist()
        ([1.5], [0.25])
    """

    def __init__(
        self,
        y: ArrayLike,
        *,
        sigma: float | None = None,
        prior_mean: float | None = None,
        prior_sd: float | None = None,
        missing: str = "raise",
    ) -> None:
        super().__init__(y, prior_mean, missing)
        self.sigma = self._spread if sigma is None else validate.number("sigma", sigma, above=0)
        weak = _WEAK_PRIOR_SDS * max(self.sigma, abs(self.prior_mean - self._origin))
        self.prior_sd = weak if prior_sd is None else validate.number("prior_sd", prior_sd, above=0)
        self._prior_count = (self.sigma / self.prior_sd) ** 2

    def posterior(self, sums: Array) -> dict[str, families.Marginal]:
        count, mean, _ = self._update(sums, self._prior_count)
        return {"mu": families.Normal(mean, self.sigma / np.sqrt(count))}

    def evidence(self, sums: Array) -> Array:
        count, _, squares = self._update(sums, self._prior_count)
        misfit = sums[:, 0] * np.log(2 * np.pi * self.sigma**2) + squares / self.sigma**2
        return (np.log(self._prior_count / count) - misfit) / 2

    def row_predictive(self, sums: Array) -> Array:
        count, mean, _ = (each[:, None] for each in self._update(sums, self._prior_count))
        variance = self.sigma**2 * (1 + 1 / count)
        return (self.observed - mean) ** 2 / (-2 * variance) - np.log(2 * np.pi * variance) / 2

    def replicated(self, draws: Mapping[str, Array], rng: np.random.Generator) -> Responses:
        return self._replicated(draws["mu"], self.sigma, rng)

    def described(self) -> dict[str, str]:
        return {
            "y": f"Normal(mu, {self.sigma:.4g})",
            "mu": f"Normal({self.prior_mean:.4g}, {self.prior_sd:.4g})",
        }


class Normal(_NormalSample):
    """``y ~ Normal(mu, sigma)`` with both unknown.

    The prior is ``sigma**2 ~ InverseGamma(prior_shape, prior_scale)`` and
    ``mu ~ Normal(prior_mean, sigma / sqrt(prior_count))``. A bag's posterior has the same form,
    so the marginal of ``mu`` is a Student t. Defaults come from the data less any gross outliers,
    and are the same in every bag.

    Args:
        y: A number for each row. A Series gives the rows their labels.
        prior_mean: By default, the data's mean.
        prior_count: How many rows the prior on ``mu`` is worth.
        prior_shape: Half the number of rows that the prior on ``sigma`` is worth.
        prior_scale: By default, ``prior_shape`` times the data's variance.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.

    Raises:
        ValueError: If a value is missing or not finite, or ``prior_count``, ``prior_shape`` or
            ``prior_scale`` is not above 0.

    Examples:
        >>> import bayesbag as bb
        >>> model = bb.conjugate.Normal([1, 2, 3], prior_mean=0, prior_count=1)
        >>> model.moments()["mu"][0].tolist()
        [1.5]
        >>> bb.sample(model, bags=50, random_seed=1).summary().index.tolist()
        ['mu', 'sigma']
    """

    def __init__(
        self,
        y: ArrayLike,
        *,
        prior_mean: float | None = None,
        prior_count: float = 0.01,
        prior_shape: float = 1,
        prior_scale: float | None = None,
        missing: str = "raise",
    ) -> None:
        super().__init__(y, prior_mean, missing)
        self.prior_count = validate.number("prior_count", prior_count, above=0)
        self.prior_shape = validate.number("prior_shape", prior_shape, above=0)
        spread = float(self._typical.std()) or self._spread
        scale = self.prior_shape * spread**2 if prior_scale is None else prior_scale
        self.prior_scale = validate.number("prior_scale", scale, above=0)

    def _parameters(self, sums: Array) -> tuple[Array, Array, Array, Array]:
        count, mean, squares = self._update(sums, self.prior_count)
        return count, mean, self.prior_shape + sums[:, 0] / 2, self.prior_scale + squares / 2

    def posterior(self, sums: Array) -> dict[str, families.Marginal]:
        count, mean, shape, scale = self._parameters(sums)
        return {
            "mu": families.StudentT(2 * shape, mean, np.sqrt(scale / shape / count)),
            "sigma": families.RootInverseGamma(shape, scale),
        }

    def evidence(self, sums: Array) -> Array:
        count, _, shape, scale = self._parameters(sums)
        return (
            (np.log(self.prior_count / count) - sums[:, 0] * np.log(2 * np.pi)) / 2
            + (gammaln(shape) - shape * np.log(scale))
            - (gammaln(self.prior_shape) - self.prior_shape * np.log(self.prior_scale))
        )

    def simulate(self, sums: Array, uniforms: Uniforms) -> dict[str, Array]:
        count, mean, shape, scale = (values[:, None] for values in self._parameters(sums))
        sigma = families.RootInverseGamma(shape, scale).ppf(uniforms())
        return {"mu": mean + sigma / np.sqrt(count) * ndtri(uniforms()), "sigma": sigma}

    def row_predictive(self, sums: Array) -> Array:
        count, mean, shape, scale = (values[:, None] for values in self._parameters(sums))
        return log_student(self.observed - mean, 1 + 1 / count, shape, scale)

    def replicated(self, draws: Mapping[str, Array], rng: np.random.Generator) -> Responses:
        return self._replicated(draws["mu"], draws["sigma"], rng)

    def described(self) -> dict[str, str]:
        return {
            "y": "Normal(mu, sigma)",
            "mu": f"Normal({self.prior_mean:.4g}, sigma / sqrt({self.prior_count:.4g}))",
            "sigma**2": f"InverseGamma({self.prior_shape:.4g}, {self.prior_scale:.4g})",
        }
