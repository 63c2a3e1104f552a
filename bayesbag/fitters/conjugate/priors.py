"""The priors of linear regression, in the one form that regression and selection use."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesbag.common import validate
from bayesbag.common.arrays import Array

LEAST_UNEXPLAINED = 1e-12
"""Added to 1 - R^2 under the Zellner-Siow prior, so that a perfect fit has a finite evidence."""


class Update(NamedTuple):
    """What a prior makes of each bag, whichever columns are in the model.

    With rss the residual sum of squares, the prior's own rows included, sigma^2 is inverse gamma
    with this ``shape`` and a scale of ``floor + shrinkage * rss / 2``.
    """

    shape: Array
    floor: Array
    shrinkage: Array
    """Multiplies the least-squares slopes and their covariance."""
    column_cost: Array
    """What each independent column takes off the log evidence, besides any determinant."""
    constant: Array
    """The log evidence is this, less the columns' costs and ``shape * log(scale)``."""


@dataclass(frozen=True)
class GPrior:
    """Zellner's prior: ``beta ~ Normal(0, g sigma^2 (X'X)^-1)`` on the centred columns.

    The intercept is flat and p(sigma^2) is proportional to 1 / sigma^2. The least-squares slopes
    shrink by g / (1 + g), whatever their units. For a bag of m rows, the log evidence of a model
    with k independent columns against the intercept alone is
    (m - 1 - k) / 2 log(1 + g) - (m - 1) / 2 log(1 + g (1 - R^2)).

    The prior is improper, so its evidence compares only with that of others under it.

    Args:
        g: The prior is worth 1 / g of the data. None means the size of the bag, so one row.

    Raises:
        ValueError: If ``g`` is not a finite number above 0.

    Examples:
        >>> import bayesbag as bb
        >>> x, y = [-1, 0, 1, 2], [-2, 0, 2, 4]
        >>> model = bb.conjugate.LinearRegression(x, y, prior=bb.conjugate.GPrior(3))
        >>> mean, variance = model.moments()["beta"]
        >>> round(float(mean[0, 1]), 6)  # Three quarters of the least-squares slope, 2.
        1.5
    """

    g: float | None = None

    def __post_init__(self) -> None:
        if self.g is not None:
            validate.number("g", self.g, above=0)

    @np.errstate(all="ignore")
    def update(self, size: Array, total_squares: Array) -> Update:
        """Work out the part of each bag's posterior that is the same for every model.

        Args:
            size: The total of each bag's counts.
            total_squares: Each bag's sum of squares of the response about its mean.

        Returns:
            The terms of the posterior of sigma^2 and of the log evidence, for each bag.
        """
        g = size if self.g is None else np.full_like(size, self.g)
        shape, cost = (size - 1) / 2, np.log1p(g) / 2
        # The flat intercept is counted as a column, and its cost is given back here.
        constant = gammaln(shape) - shape * np.log(2 * np.pi) - np.log(size) / 2 + cost
        return Update(shape, total_squares / (1 + g) / 2, g / (1 + g), cost, constant)


@dataclass(frozen=True)
class NormalInverseGamma:
    """``sigma^2 ~ InverseGamma(shape, scale)`` and each ``beta ~ Normal(0, sigma^2 / precision)``.

    The posterior mean of ``beta`` is the ridge estimate, (X'X + precision I)^-1 X'y. The prior
    applies to the columns as they are, the intercept included. The defaults are weak for
    standardised data.

    Args:
        precision: The ridge penalty. On a standardised column, how many rows the prior is worth.
        shape: Half the number of rows that the prior on sigma is worth.
        scale: Half the sum of squared residuals of those rows.

    Raises:
        ValueError: If any is not a finite number above 0.

    Examples:
        >>> import bayesbag as bb
        >>> prior = bb.conjugate.NormalInverseGamma(precision=2)
        >>> model = bb.conjugate.LinearRegression([-1, 0, 1, 2], [-2, 0, 2, 4], prior=prior)
        >>> mean, variance = model.moments()["beta"]
        >>> mean.round(6).tolist()  # 12 / (6 + 2)
        [[1.5]]
    """

    precision: float = 0.01
    shape: float = 1.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        for name in ("precision", "shape", "scale"):
            validate.number(name, getattr(self, name), above=0)

    def update(self, size: Array, total_squares: Array) -> Update:
        """Work out the part of each bag's posterior that is the same for every model.

        Args:
            size: The total of each bag's counts.
            total_squares: Each bag's sum of squares of the response about its mean. This prior
                does not use it.

        Returns:
            The terms of the posterior of sigma^2 and of the log evidence, for each bag.
        """
        shape, ones = self.shape + size / 2, np.ones_like(size)
        constant = gammaln(shape) - gammaln(self.shape) + self.shape * np.log(self.scale)
        return Update(
            shape, self.scale * ones, ones, 0 * ones, constant - size / 2 * np.log(2 * np.pi)
        )


@dataclass(frozen=True)
class ZellnerSiow:
    """For ``bb.select``: the g-prior with ``g ~ InverseGamma(1 / 2, m / 2)`` in a bag of m rows.

    That is a multivariate Cauchy prior on the slopes. It lets the data choose the shrinkage, and
    unlike any fixed g it lets the evidence for a model grow without limit as R^2 nears 1.

    References:
        Liang, Paulo, Molina, Clyde and Berger (2008), "Mixtures of g priors for Bayesian variable
        selection".

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 60))
        >>> data, prior = {"a": a, "b": b, "y": b + noise}, bb.conjugate.ZellnerSiow()
        >>> bb.select("y ~ .", data, prior=prior, random_seed=1).summary().index[0]
        'b'
    """

    @np.errstate(all="ignore")
    def update(self, size: Array, total_squares: Array) -> Update:
        """Work out the part of each bag's posterior that is the same for every model.

        Args:
            size: The total of each bag's counts.
            total_squares: Each bag's sum of squares of the response about its mean.

        Returns:
            The terms of the log evidence, but for a factor that depends on each model's R^2.
        """
        unshrunk, ones = GPrior().update(size, total_squares), np.ones_like(size)
        floor, constant = LEAST_UNEXPLAINED * total_squares / 2, unshrunk.constant
        return Update(unshrunk.shape, floor, ones, 0 * ones, constant - unshrunk.column_cost)


Prior = GPrior | NormalInverseGamma
SelectionPrior = Prior | ZellnerSiow


def checked(prior: object) -> Prior:
    """The prior, if it is one of the two with a closed form."""
    if not isinstance(prior, Prior):
        raise TypeError(
            "prior must be bb.conjugate.GPrior() or bb.conjugate.NormalInverseGamma(), or in "
            f"bb.select bb.conjugate.ZellnerSiow(); got {prior!r}."
        )
    return prior
