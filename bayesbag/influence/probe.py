"""What is measured, and the sums from which its distances and their errors follow."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.fits import Fits
from bayesbag.fitters.protocol import Fitter
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch

Points = Callable[[Any], Array]
"""From one kind of fits to (fits x coordinates)."""

_SUMS_AT_ONCE = 2**26
"""Units x folds x coordinates: 256 MB in single precision."""
_UNEVEN_NOISE = 0.2
"""Of a cross-fitted square that is all noise: the bias that unequal noise may leave in it."""


@dataclass(frozen=True)
class Probe:
    """Turns fits into points, in coordinates where distance is an lq norm."""

    fitter: Fitter
    points: Points
    widths: Array
    """A point holds several quantities side by side, with this many coordinates each."""
    exponent: float
    stored: Fits | None = None
    """The run's fits, if they can serve. Otherwise the bags are fitted again."""
    centre: Array | None = None
    """The first quantity's value, if its largest coordinate is a winner to be tracked."""
    is_standard: bool = False
    """Whether the one bag is the standard fit, and so takes its number and random seed."""

    def numbers(self, bag_ids: Array) -> Array:
        return np.full_like(bag_ids, STANDARD) if self.is_standard else bag_ids

    def fits(self, bags: Bags, bag_ids: Array, counts: Array) -> Fits:
        if self.stored is not None:
            return self.stored.take(bag_ids)
        return self.fitter.fit(Batch(bags.units.to_rows(counts), self.numbers(bag_ids), bags.seed))

    def norms(self, differences: Array) -> Array:
        """(..., coordinates) to (..., quantities)."""
        sizes, starts = np.abs(differences), np.cumsum(self.widths) - self.widths
        if np.isinf(self.exponent):
            return np.maximum.reduceat(sizes, starts, -1).astype(float)
        powers = sizes if self.exponent == 1 else sizes.astype(float) ** self.exponent
        return np.add.reduceat(powers, starts, -1, dtype=float) ** (1 / self.exponent)

    def unit_chunks(self, units: int, folds: int) -> list[slice]:
        return list(chunks(units, _SUMS_AT_ONCE // (folds * int(self.widths.sum()))))


class Estimate(NamedTuple):
    """Distances are units x quantities, and mean squares one for each quantity."""

    distance: Array
    distance_mcse: Array
    mean_square: Array
    mean_square_mcse: Array
    winner: Array
    """The first quantity's largest coordinate once each unit is dropped."""


def leaving_out(sums: Array, weights: Array, axis: int) -> Array:
    """Means from sums by fold: over all folds, then without each in turn, along ``axis``."""

    def totals(values: Array) -> Array:
        whole = values.sum(axis, keepdims=True)
        return whole if values.shape[axis] == 1 else np.concatenate([whole, whole - values], axis)

    means = totals(sums)
    with np.errstate(invalid="ignore", divide="ignore"):
        means /= totals(weights)[..., None]
    return means


def jackknife(values: Array) -> tuple[Array, Array]:
    """An estimate without its first-order bias, and its error, from ``leaving_out`` on axis 0."""
    folds = len(values) - 1
    if not folds:
        return values[0], np.zeros_like(values[0])
    return folds * values[0] - (folds - 1) * values[1:].mean(0), np.sqrt(
        (folds - 1) * values[1:].var(0)
    )


def _cross_fitted(probe: Probe, part: Array, norms: Array) -> Array:
    """Squared l1 norms (units x quantities), with little bias however noisy the coordinates are.

    Noise lengthens the norm of some folds by a factor. Adding up another fold's coordinates under
    their signs shortens it by the same factor, if all are equally noisy. This is the product.
    """
    folds, starts = part.shape[1] - 1, np.cumsum(probe.widths) - probe.widths
    whole = np.add.reduceat(np.sign(part[:, 1:]) * part[:, :1], starts, -1, dtype=float)
    return (norms[:, 1:] * (folds * whole - (folds - 1) * norms[:, 1:])).mean(1)


def estimate(probe: Probe, bags: Bags, differences: Iterable[Array]) -> Estimate:
    """From w - w_-i for runs of units: (units, all folds and then without each, coordinates).

    Noise lengthens every distance. In a Hilbert norm the jackknife removes that exactly. In
    total variation it leaves up to as much as it removes, which is counted as error. Weights on
    models can be mostly noise, and get ``_cross_fitted`` instead.
    """
    norms, winners, crossed = [], [], []
    for part in differences:
        norms.append(probe.norms(part))
        if probe.centre is not None:
            winners.append((probe.centre - part[:, 0, : len(probe.centre)]).argmax(1))
            if part.shape[1] > 1:
                crossed.append(_cross_fitted(probe, part, norms[-1]))
    distances = np.concatenate(norms).swapaxes(0, 1)
    # A unit that too few bags hold has no estimate. It is shown as NaN, and the printout says so.
    known = ~np.isnan(distances).any(0)
    squares = jackknife(distances**2)[0]
    spread = jackknife(distances)[1]
    excess = (distances[0] ** 2 - squares - spread**2) * (probe.exponent != 2)
    weights = known * bags.units.whole[:, None]
    mean_square, error = jackknife(np.sum(weights * distances**2, 1, where=known) / weights.sum(0))
    if crossed:
        squares = np.concatenate(crossed)
        mean_square = np.sum(weights * squares, 0, where=known) / weights.sum(0)
        noise = (1 - squares / (distances[0] ** 2).clip(1e-300)).clip(0, 1)
        excess = _UNEVEN_NOISE * squares * noise * (probe.widths > 1)
    return Estimate(
        np.sqrt(squares.clip(0)),
        np.hypot(spread, excess / (2 * distances[0]).clip(1e-300)),
        mean_square.clip(0),
        np.hypot(error, np.sum(weights * excess, 0, where=known) / weights.sum(0)),
        np.concatenate(winners) if winners else np.empty(0, int),
    )


class Spread:
    """The variance of the points between bags, by fold, for the certificate."""

    def __init__(self, probe: Probe, folds: int) -> None:
        self._probe, self.folds = probe, folds
        self._origin: Array | None = None
        self._weights, self._sums = np.zeros(folds), np.zeros((2, folds, int(probe.widths.sum())))

    def add(self, fold: int, weight: float, mean: Array, variance: Array) -> None:
        if self._origin is None:
            self._origin = mean
        self._weights[fold] += weight
        self._sums[:, fold] += weight * np.array(
            [mean - self._origin, variance + (mean - self._origin) ** 2]
        )

    def squared_norm(self) -> tuple[Array, Array]:
        """Of the coordinates' standard deviations, with its error.

        Minkowski's inequality allows the space's own norm up to q = 2. Past it, l2 is larger.
        """
        first, second = (leaving_out(sums, self._weights, 0) for sums in self._sums)
        probe = replace(self._probe, exponent=min(self._probe.exponent, 2))
        squares = probe.norms(np.sqrt((second - first**2).clip(0))) ** 2
        size, error = jackknife(squares)
        # A coordinate that is large only in rare bags looks too steady, and is slow to stop.
        return size, np.hypot(error, 2 * (size - squares[0]))
