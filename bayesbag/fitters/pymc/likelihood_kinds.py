"""Tell which observed values a model gives a density, and which a probability.

A density changes with the units of the data and a probability does not, so evidences compare
only where models agree on this. Nor do they if a likelihood lacks its constants.
"""

import numpy as np
from scipy.special import expit, log_expit, logit, logsumexp

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.factors import Factors, Values, is_elementwise
from bayesbag.fitters.pymc.model.graph import ModelGraph
from bayesbag.fitters.pymc.quadrature import LogDensities, evaluated

_DRAWS = 16
"""For each value. They show whether a distribution is on the integers, or has other atoms."""
_NUDGE = 64
"""In steps of the last digit. A density cannot change within that, and an atom does."""
_SAME_HEIGHT = 1e-5
_TIMES = np.linspace(-12, 12, 161)[:, None]
_FINEST = 1e-3
"""Nodes lie at sinh(t) times this share of the data's spread from each observed value."""
_SMALL_COUNTS = np.arange(-1.0, 33)
"""Always among the nodes of a sum, since a mass function is least smooth there."""
_EVEN_NODES = 1024
"""For a density with mass far from its observed value, as an angle's is across its seam."""
_EITHER = 0.005
"""A logp whose sum and integral are both this near 1 may be compared with either kind."""
_NORMALISED = 0.05
"""A median log mass within this of 0 is 1, to the accuracy of nodes at an edge of the support."""


def density_values(graph: ModelGraph, values: Values) -> Array:
    """For each row, how many of its observed values have a density; NaN where that is unknown.

    ``values`` should be a draw from the posterior, under which the data are not far out.
    """
    assert graph.factors is not None
    counts = np.full(len(graph.rows.labels), np.nan if graph.likelihood_potentials else 0.0)
    for name, rows in graph.row_of_value.items():
        np.add.at(counts, rows, _has_density(graph.factors, name, values))
    return counts


@np.errstate(all="ignore")
def _has_density(factors: Factors, name: str, values: Values) -> Array | float:
    along, y, discrete = factors.along(name, values), values[name], factors.all[name].discrete
    draws, whole = factors.draws(name, values, _DRAWS), bool((y == np.round(y)).all())
    on_integers = discrete or (draws is not None and bool((draws == np.round(draws)).all()))
    if not is_elementwise(along, y, 1 if on_integers else _FINEST * y.std()):
        return float(not on_integers)

    def logp(nodes: Array) -> Array:
        if not discrete:
            return along(nodes)[0]
        # PyMC 5 may hold the values in a small type, and nothing beyond it has any mass.
        held = nodes.clip(*factors.all[name].whole_range)
        return np.where(held == nodes, along(held)[0], -np.inf)

    if on_integers:
        _require(name, _sum_error(logp, y))
        return 0.0
    nudge = _NUDGE * np.spacing(np.maximum(np.abs(y), 1e-20).astype(factors.all[name].dtype))
    here, *beside = logp(np.array([y, y - nudge, y + nudge]))
    atoms = ~np.isclose(beside, here, rtol=_SAME_HEIGHT, atol=_SAME_HEIGHT).any(0)
    if atoms.any() or (draws is not None and not np.diff(np.sort(draws, 0), axis=0).all()):
        return 1.0 - atoms
    integral = _integral_error(logp, y)
    total = _sum_error(logp, y) if draws is None and whole else np.inf
    _require(name, min(integral, total))
    return np.nan if max(integral, total) < _EITHER else float(integral < total)


def _require(name: str, error: float) -> None:
    if not error < _NORMALISED:
        raise ValueError(
            f"The likelihood of {name!r} neither sums nor integrates to 1 over its values, so its "
            "evidence is off by a factor for each row. Give its logp all its constants, and -inf "
            "outside its support. For censored values, use pm.Censored."
        )


def _error(log_masses: Array) -> float:
    return float(np.nan_to_num(abs(np.median(logsumexp(log_masses, 0))), nan=np.inf))


def _weighed(logp: LogDensities, near: Array, shared: Array) -> tuple[Array, Array]:
    """Each value's own nodes and some that all share, with their log masses by trapezoids."""
    nodes = np.sort(
        np.vstack([near, np.broadcast_to(shared[:, None], (len(shared), near.shape[1]))]), 0
    )
    return nodes, evaluated(logp, nodes) + np.log(np.gradient(nodes, axis=0))


def _sum_error(logp: LogDensities, y: Array) -> float:
    """Over the integers, or over a support that the data suggest and the logp leaves unsaid."""
    nodes, masses = _weighed(logp, np.round(y + np.sinh(_TIMES)), _SMALL_COUNTS)
    supports = [(-np.inf, np.inf), (0, np.inf), (1, np.inf), (0, 1), (y.min(), y.max())]
    return min(
        _error(np.where((low <= nodes) & (nodes <= high), masses, -np.inf))
        for low, high in supports
        if low <= y.min() and y.max() <= high
    )


def _integral_error(logp: LogDensities, y: Array) -> float:
    """Over the line, the positive numbers or the unit interval; and last, finely near the data."""
    scales: list[tuple[Array, LogDensities, int]] = [(y, logp, 0)]
    if y.min() >= 0:
        logs = np.log(np.maximum(y, y.mean() / len(y)))
        scales.append((logs, lambda u: logp(np.exp(u)) + u, 0))
    if y.min() >= 0 and y.max() <= 1:
        logits = logit(y.clip(1e-6, 1 - 1e-6))
        scales.append((logits, lambda u: logp(expit(u)) + log_expit(u) + log_expit(-u), 0))
    least = np.inf
    for centre, on_scale, even in (*scales, (y, logp, _EVEN_NODES)):
        near = centre + _FINEST * (centre.std() or 1) * np.sinh(_TIMES)
        shared = centre.min() + np.ptp(centre) * np.linspace(-1, 2, even)
        if (least := min(least, _error(_weighed(on_scale, near, shared)[1]))) < _NORMALISED:
            break
    return least
