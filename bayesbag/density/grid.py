"""A density on a grid, and the total variation between two."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesbag.common.arrays import Array
from bayesbag.density.kde import estimate_density
from bayesbag.density.scales import Scale
from bayesbag.spaces import LipschitzDensities, Simplex, Space

_ROUNDING = 1e-12
"""Taken off a probability, so that a sum of masses that should just reach it does."""
_TINY = 1e-300
"""The least divisor, so that 0 / 0 is 0 where two densities agree."""

_Label = TypeVar("_Label", bound=Hashable)


_EXACT_INTEGERS = 2**40
"""Much larger floats are whole numbers by rounding alone."""
_MOST_ATOMS, _DRAWS_PER_ATOM = 32, 20
"""Draws with so few values, which each come so often on average, have no density."""


def are_discrete(draws: Array) -> bool:
    """By their values and not their type, so that 1.0 * (x > 0) is as discrete as x > 0."""
    whole = draws.size >= _DRAWS_PER_ATOM and (draws == np.round(draws)).all()
    if draws.dtype.kind != "f" or (whole and np.abs(draws).max() < _EXACT_INTEGERS):
        return True
    few = max(min(_MOST_ATOMS, draws.size // _DRAWS_PER_ATOM), 1)
    return (
        len(np.unique(draws.flat[: 4 * _MOST_ATOMS * _DRAWS_PER_ATOM])) <= few
        and len(np.unique(draws)) <= few
    )


@dataclass(frozen=True, repr=False, eq=False)
class Density:
    """A probability density that is linear between its grid points, or a mass function.

    Get one from ``BaggedPosterior.density`` or ``Density.from_draws``.

    Attributes:
        grid: Increasing values. They need not be evenly spaced.
        pdf: The density at each grid point; for a discrete quantity, the probability.
        lipschitz: The steepest slope on ``scale``. None for a mass function or an unbounded slope.
        scale: The transform on which ``lipschitz`` is stated. It does not change total variation.
        discrete: Whether it is a mass function.

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> density = bb.Density.from_draws(np.random.default_rng(0).normal(5, 2, 4000))
        >>> round(density.mean, 1), round(float(density.cdf(5)), 1)
        (5.0, 0.5)
        >>> bb.Density.from_draws([0, 0, 0, 1]).pdf.tolist()
        [0.75, 0.25]
    """

    grid: Array
    pdf: Array
    lipschitz: float | None = None
    scale: Scale = Scale()  # noqa: RUF009
    discrete: bool = False

    @classmethod
    def from_draws(
        cls,
        x: ArrayLike,
        bounds: tuple[float | None, float | None] | None = None,
        *,
        cross_validate: bool = True,
    ) -> "Density":
        """Estimate a density from draws.

        The Gaussian KDE works on a log, logit or asinh scale where the bounds or heavy tails
        call for it, with a cross-validated bandwidth.

        Args:
            x: Draws, of any shape.
            bounds: The support's ends, with None for an open end. If not given, draws that
                crowd against 0 or 1 are taken to stop there.
            cross_validate: If false, use a wide rule-of-thumb bandwidth, for very few draws.

        Returns:
            The estimate. Integers, booleans and draws that never vary give a mass function.

        Raises:
            ValueError: If there are fewer than 2 draws, or one is not a finite number or lies
                outside ``bounds``.
        """
        draws = np.asarray(x).ravel()
        if draws.dtype.kind not in "biuf" or len(draws) < 2 or not np.isfinite(draws).all():
            raise ValueError(f"A density needs 2 or more finite numbers; got {draws!r}.")
        if are_discrete(draws):
            values, counts = np.unique(draws, return_counts=True)
            return cls(values + 0, counts / len(draws), discrete=True)
        scale = Scale.for_draws(draws, bounds)
        grid, pdf, lipschitz = estimate_density(scale.forward(draws), cross_validate)
        values = scale.backward(grid)
        # Rounding can merge grid points next to a bound, or put them on it.
        usable = (
            (np.diff(values, prepend=-np.inf) > 0) & (values > scale.low) & (values < scale.high)
        )
        pdf = pdf[usable] * scale.slope(values[usable])
        return cls(values[usable], pdf / np.trapezoid(pdf, values[usable]), lipschitz, scale)

    @property
    def _masses(self) -> Array:
        if self.discrete:
            return self.pdf
        widths = np.diff(self.grid, prepend=self.grid[0], append=self.grid[-1])
        masses = self.pdf * (widths[1:] + widths[:-1])
        return masses / masses.sum()

    @property
    def mean(self) -> float:
        """The expected value."""
        return float(self.grid[0] + self._masses @ (self.grid - self.grid[0]))

    @property
    def sd(self) -> float:
        """The standard deviation."""
        return float(np.sqrt(self._masses @ (self.grid - self.mean) ** 2))

    def quantile(self, q: ArrayLike) -> Array | float:
        """The value below which a share ``q`` of the mass lies.

        Args:
            q: A probability, or an array of them.

        Returns:
            Values in the shape of ``q``. For a mass function, each is the first grid point at
            which ``cdf`` reaches ``q``.

        Raises:
            ValueError: If a probability is not between 0 and 1.
        """
        if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
            raise ValueError(f"q must lie between 0 and 1; got {q!r}.")
        if self.discrete:
            return self.grid[np.searchsorted(np.cumsum(self.pdf)[:-1], np.asarray(q) - _ROUNDING)]
        return np.interp(np.asarray(q), self._cumulative, self.grid)

    def cdf(self, x: ArrayLike) -> Array | float:
        """The distribution function.

        Args:
            x: A value, or an array of them.

        Returns:
            The probability of ``x`` or less, in the shape of ``x``.
        """
        if self.discrete:
            return np.append(0, np.cumsum(self.pdf))[
                np.searchsorted(self.grid, np.asarray(x), side="right")
            ]
        return np.interp(np.asarray(x), self.grid, self._cumulative)

    @property
    def _cumulative(self) -> Array:
        area = np.append(0, np.cumsum(np.diff(self.grid) * (self.pdf[1:] + self.pdf[:-1])))
        return area / area[-1]

    def to_xarray(self) -> xr.DataArray:
        """Label the density by its grid.

        Returns:
            An array along the dim ``value``, named ``"pdf"``, or ``"pmf"`` for a mass function.
        """
        return xr.DataArray(self.pdf, {"value": self.grid}, name="pmf" if self.discrete else "pdf")

    @property
    def space(self) -> Space:
        """The smallest space of ``bb.spaces`` that is known to hold this density."""
        if self.lipschitz is None:
            return Simplex(max(len(self.grid), 2))
        return LipschitzDensities(self.lipschitz, *self.scale.forward(self.grid[[0, -1]]).tolist())

    def __repr__(self) -> str:
        kind = "Mass function" if self.discrete else "Density"
        return f"{kind} on {len(self.grid):,} points: mean {self.mean:.6g}, sd {self.sd:.3g}"


def total_variation(
    a: Density | ArrayLike | dict[_Label, float], b: Density | ArrayLike | dict[_Label, float]
) -> float:
    """Half the L1 distance between two densities, or between two vectors of weights.

    That is ``sum(abs(a - b)) / 2``, with an integral in place of the sum for densities. It is the
    largest difference between the probabilities that the two give to any event.

    Args:
        a: A ``Density``, or weights that sum to 1.
        b: The same kind as ``a``. Densities may have different grids. If both have labels (Series,
            dicts, DataArrays), weights are matched by label, and an absent label has weight 0.

    Returns:
        A number from 0, for the same distribution, to 1, for two with no mass in common. A density
        and a mass function are 1 apart.

    Raises:
        TypeError: If only one is a ``Density``, or either is a whole result.
        ValueError: If weights are negative or NaN, do not sum to 1, or have no labels and differ
            in length.

    Examples:
        >>> import bayesbag as bb
        >>> bb.total_variation([0.5, 0.5], [0.75, 0.25])
        0.25
        >>> bb.total_variation({"a": 0.5, "b": 0.5}, {"b": 0.5, "c": 0.5})
        0.5
    """
    for given in (a, b):
        if hasattr(type(given), "summary"):
            raise TypeError(
                f"total_variation takes densities or weights; got a {type(given).__name__}. Give "
                "it fit.density(name) of a posterior, or result.summary()['weight']."
            )
    if isinstance(a, Density) != isinstance(b, Density):
        raise TypeError(
            "total_variation takes two densities or two weight vectors; got "
            f"{type(a).__name__} and {type(b).__name__}. Density.from_draws turns draws into one."
        )
    if isinstance(a, Density) and isinstance(b, Density):
        if a.discrete != b.discrete:
            return 1.0
        if not a.discrete:
            return _between_densities(a, b)
        return _between_weights(pd.Series(a.pdf, a.grid), pd.Series(b.pdf, b.grid))
    return _between_weights(a, b)


def _between_weights(a: object, b: object) -> float:
    pair = [each.to_series() if isinstance(each, xr.DataArray) else each for each in (a, b)]
    if all(isinstance(weights, dict | pd.Series) for weights in pair):
        aligned = _checked_series(pair[0]).align(_checked_series(pair[1]))
        pair = [weights.fillna(0) for weights in aligned]
    first, second = map(_at_least_two, pair)
    simplex = Simplex(max(len(first), 2))
    simplex.check(first)
    simplex.check(second)
    return float(simplex.distance(first, second))


def _at_least_two(weights: object) -> Array:
    """A simplex has two corners or more, so a lone weight gets a 0 beside it."""
    flat = np.asarray(weights).ravel()
    return np.append(flat, 0) if len(flat) == 1 else flat


def _checked_series(weights: object) -> pd.Series:
    series = pd.Series(weights, dtype=float)
    if series.isna().any():
        raise ValueError(
            f"Weights must be numbers; got NaN for {series.index[series.isna()][0]!r}."
        )
    return series


def _between_densities(a: Density, b: Density) -> float:
    knots = np.union1d(a.grid, b.grid)

    def ends(density: Density) -> Array:
        """The density at both ends of each interval; 0 throughout one beyond its grid."""
        values = np.interp(knots, density.grid, density.pdf) / np.trapezoid(
            density.pdf, density.grid
        )
        inside = (knots[:-1] >= density.grid[0]) & (knots[1:] <= density.grid[-1])
        return np.array([values[:-1], values[1:]]) * inside

    left, right = ends(a) - ends(b)
    total = np.abs(left) + np.abs(right)
    # Where the difference changes sign, it makes two triangles.
    crossing = np.where(left * right < 0, 2 * np.abs(left) * (np.abs(right) / total.clip(_TINY)), 0)
    return float(min(np.diff(knots) @ (total - crossing) / 4, 1))
