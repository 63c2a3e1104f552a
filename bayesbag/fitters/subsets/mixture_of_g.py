"""The Zellner-Siow prior's integrals over g, tabulated as they are first needed.

For a bag of m rows they depend only on a model's number of slopes k and on x = -log(1 - R^2). A
cell holds the log Bayes factor less (m - 1) x / 2, and the logs of E(t) and E(t^2) for
t = 1 / (1 + g). All three are nearly linear in x.
"""

import math
import threading

import numba
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.conjugate.priors import LEAST_UNEXPLAINED
from bayesbag.fitters.subsets.arithmetic import HELPER, IMPOSSIBLE, exp, log

_PER_UNIT = 16
"""Cells in a unit of x. Cubic interpolation between them errs by about 1e-6."""
_CELLS = 4 + int(-_PER_UNIT * math.log(LEAST_UNEXPLAINED))
_NEGLIGIBLE = 25.0
"""An integral stops where its log integrand has fallen by at least this."""

NO_CELLS = np.zeros((0, _CELLS, 3))


class _Recent(threading.local):
    """Each thread has a table of its own, so that none reads a cell that is half filled."""

    size, cells = 0.0, NO_CELLS


_recent = _Recent()


def empty_cells(tables: int, columns: int) -> Array:
    """A table for each of some sizes of bag. Memory is taken only where a cell is filled."""
    return np.zeros((tables, columns, _CELLS, 3))


def cells_for(size: float, columns: int) -> Array:
    """The table for one size of bag, with what the last such bag filled in."""
    if _recent.size != size or len(_recent.cells) < columns:
        _recent.size, _recent.cells = size, empty_cells(1, columns)[0]
    return _recent.cells


@numba.njit(**HELPER)
def _fill(cell: Array, size: float, slopes: int, x: float) -> None:
    """The trapezoid rule in log g, in steps of half the narrowest peak's sd."""
    step, unexplained = 0.5 * math.sqrt(2 / (slopes + 2)), exp(-x)
    low = log(size / (4 * _NEGLIGIBLE + 4 * slopes))
    high = log(size) + max(x, 0.0) + 2 * _NEGLIGIBLE / (slopes + 1) + 2
    best, total, first, second = IMPOSSIBLE, 0.0, 0.0, 0.0
    for node in range(int((high - low) / step) + 1):
        log_g = low + node * step
        g = exp(log_g)
        t = 1 / (1 + g)
        fit = (1 - size) * math.log1p((1 - unexplained) / unexplained * t)
        value = (fit + slopes * log(t) - log_g - size / g) / 2
        rescale, best = exp(min(best - value, 0.0)), max(best, value)
        weight = exp(value - best)
        total = total * rescale + weight
        first, second = first * rescale + weight * t, second * rescale + weight * t * t
    cell[0] = best + log(total * step * math.sqrt(size / (2 * math.pi)))
    cell[1], cell[2] = log(first / total), log(second / total)


@numba.njit(**HELPER)
def _interpolated(
    cells: Array, size: float, slopes: float, floor: float, scale: float, entry: int
) -> float:
    if not (floor > 0 and 0 <= slopes < size - 1):
        return 0.0  # Such a model or bag has no evidence, which the caller sees for itself.
    own = cells[int(slopes)]
    where = max(log(floor / LEAST_UNEXPLAINED / scale), 0.0) * _PER_UNIT
    first = int(where)
    for node in range(first, first + 4):
        if own[node, 1] == 0:
            _fill(own[node], size, int(slopes), (node - 1) / _PER_UNIT)
    u = where - first
    outer = own[first + 3, entry] * (u + 1) - own[first, entry] * (u - 2)
    inner = own[first + 1, entry] * (u - 1) - own[first + 2, entry] * u
    return outer * u * (u - 1) / 6 + inner * (u + 1) * (u - 2) / 2


@numba.njit(**HELPER)
def log_factor(cells: Array, size: float, slopes: float, floor: float, scale: float) -> float:
    """What to add to the log evidence that the prior's ``Update`` gives, at this ``scale``."""
    return _interpolated(cells, size, slopes, floor, scale, 0)


@numba.njit(**HELPER)
def shrinkage_moments(
    cells: Array, size: float, slopes: float, floor: float, scale: float
) -> tuple[float, float, float, float]:
    """For s = g / (1 + g): E(s), E(s^2), and the scales of s sigma^2 and (1 - s) sigma^2."""
    first = exp(_interpolated(cells, size, slopes, floor, scale, 1))
    second = exp(_interpolated(cells, size, slopes, floor, scale, 2))
    square, total = 1 - 2 * first + second, floor / LEAST_UNEXPLAINED
    kept = (first - second) * total + square * scale
    return 1 - first, square, kept, second * total + (first - second) * scale
