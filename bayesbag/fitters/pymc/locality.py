"""Find, from which rows each parameter touches, those that too few units inform."""

from collections.abc import Iterator

import numpy as np

from bayesbag.common.arrays import Array, chunks, differs
from bayesbag.fitters.protocol import SEVERAL_UNITS, SHARED
from bayesbag.fitters.pymc.compiled.log_density import LogDensity
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.units import Units

FEW_UNITS = 8
"""A bag seldom lacks more than so many together."""

_NUDGE = 1e-3
"""Relative to a coordinate: far above rounding, and too small to leave the support."""
_CHUNK_VALUES = 2**22
"""Nudged positions x rows at a time: 32 MB."""
_MOST_CELLS, _APART, _SAME_DIRECTION = 300, 0.05, 1e-3
_MAX_RANKED_COORDINATES = 1000
_MAX_RANKED_VALUES = 2**22
"""Rows x coordinates of a Jacobian. A sample of the rows can only lower its rank."""
_MIN_NULL_COMPONENT = 1e-6
"""The squared length of a unit coordinate's projection on the null space."""
_PROBE_DRAWS = 200
_TRIAL_BAGS, _OFTEN_LACKING = 2000, 0.005


def nudges(density: LogDensity, position: Array) -> Array:
    """A small move for each coordinate."""
    continuous = _NUDGE * (_NUDGE + np.abs(position))
    return np.where(density.graph.continuous, continuous, np.where(position > 0, -1, 1))


def _nudged(density: LogDensity, position: Array, coordinates: Array) -> Array:
    positions = np.tile(position, (len(coordinates), 1))
    positions[np.arange(len(coordinates)), coordinates] += nudges(density, position)[coordinates]
    return positions


def _touched(density: LogDensity, position: Array) -> Iterator[Array]:
    """Coordinates x rows, some coordinates at a time: whose likelihood a nudge moves."""
    before = density.pointwise(position[None])
    for part in chunks(len(position), _CHUNK_VALUES // max(before.size, len(position))):
        moved = _nudged(density, position, np.arange(part.start, part.stop))
        yield differs(density.pointwise(moved), before)


def nothing_to_bag(density: LogDensity, bags: Bags) -> bool:
    """Whether every parameter rests on only a few rows, all of which a bag often lacks."""
    graph, rng = density.graph, np.random.default_rng(0)
    if len(bags.units) > FEW_UNITS * len(graph.start) or not graph.continuous.all():
        return False
    held = bags.units.to_rows(bags.counts(np.arange(min(_TRIAL_BAGS, 2**24 // len(bags.units)))))
    position = graph.first_position(density.noncentred) + _NUDGE * rng.random(len(graph.start))

    def often_lacked(sets: Array) -> bool:
        lacking = (held @ sets.T == 0).mean(0)
        return bool((sets.any(1) & ~sets.all(1) & (lacking > _OFTEN_LACKING)).all())

    if all(map(often_lacked, _touched(density, position))):
        return True
    cells = _cells(density, position, rng) if len(position) <= _MOST_CELLS else None
    return cells is not None and often_lacked(cells == np.arange(len(position))[:, None])


@np.errstate(all="ignore")
def _cells(density: LogDensity, position: Array, rng: np.random.Generator) -> Array | None:
    """Each row's cell, if the parameters only recode a value for each cell, as contrasts do."""
    steps, directions = _NUDGE * np.eye(len(position)), []
    for point in (position, position + _APART * rng.random(len(position))):
        slopes = (density.pointwise(point + steps) - density.pointwise(point - steps)).T
        directions.append(slopes / (slopes @ np.linspace(1, 2**0.5, len(position)))[:, None])
    if not np.allclose(directions[0], directions[1], rtol=_SAME_DIRECTION, atol=_SAME_DIRECTION):
        return None
    cells, left = np.full(len(directions[0]), -1), directions[0]
    for cell in range(len(position)):
        if (cells >= 0).all():
            return None
        first = left[cells.argmin()]
        cells[np.isclose(left, first, rtol=_SAME_DIRECTION, atol=_SAME_DIRECTION).all(1)] = cell
    return cells if (cells >= 0).all() else None


@np.errstate(all="ignore")
def find_uninformed(density: LogDensity, pool: Array, counts: Array) -> dict[str, Array] | None:
    """Mark the shown values that read a coordinate which the rows of one bag do not identify.

    Such a coordinate is in the null space of the Jacobian of those rows' log-likelihoods. ``pool``
    has the standard draws, and ``counts`` has shape (rows,). None for too many coordinates.
    """
    graph = density.graph
    size = pool.shape[1]
    if size > _MAX_RANKED_COORDINATES:
        return None
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(counts))[: _MAX_RANKED_VALUES // size]
    steps = np.diag(_NUDGE * pool.std(0) * graph.continuous)
    jacobian = np.empty((size, len(rows)))
    for part in chunks(size, _CHUNK_VALUES // len(counts)):
        above, below = (density.pointwise(pool[0] + sign * steps[part]) for sign in (1, -1))
        jacobian[part] = np.nan_to_num((above - below)[:, rows], posinf=0, neginf=0)
    jacobian /= np.linalg.norm(jacobian, axis=1, keepdims=True).clip(1e-300)
    eigenvalues, vectors = np.linalg.eigh(jacobian @ jacobian.T)
    is_null = eigenvalues < np.sqrt(graph.rounding)
    is_unidentified = (vectors[:, is_null] ** 2).sum(1) > _MIN_NULL_COMPONENT
    draws = pool[rng.integers(len(pool), size=_PROBE_DRAWS)]
    before, after = (
        graph.shown(positions[None], density.noncentred, [[0]], np.ones((1, len(counts))))
        for positions in (draws, np.where(is_unidentified, draws[::-1], draws))
    )
    return {name: differs(after[name][0], before[name][0]).any(0) for name in before}


def owners_of(density: LogDensity, units: Units, position: Array) -> Array:
    """For each coordinate, the one unit that informs it, or ``SHARED``.

    A parameter counts only if most of its variable does: among many well-observed groups, the
    effect of a group with one row is just the least well observed.
    """
    graph, rows = density.graph, len(density.graph.rows.labels)
    if units.trials is not None:
        return np.full(len(position), SHARED)
    unit_of_row = np.arange(rows) if units.unit_of_row is None else units.unit_of_row
    lowest, highest = np.hstack(
        [
            [np.where(moved, unit_of_row, rows).min(1), np.where(moved, unit_of_row, -1).max(1)]
            for moved in _touched(density, position)
        ]
    )
    local = lowest == highest
    for slot in graph.slots:
        # One step of a change point moves one row, and yet every row informs it.
        local[slot.span] &= not slot.discrete or slot.size > 1
        local[slot.span] &= 2 * local[slot.span].sum() >= (highest[slot.span] >= 0).sum()
    return np.where(local, lowest, SHARED)


def sole_units(density: LogDensity, owners: Array, position: Array) -> dict[str, Array]:
    """For each variable that has any, the one unit that informs each of its values.

    Other values get ``SHARED``, or ``SEVERAL_UNITS`` if they combine several such parameters.
    """
    graph, size, rows = density.graph, len(position), len(density.graph.rows.labels)
    local = owners != SHARED
    # A mean over a bag's own rows reads only the parameters of the units that the bag holds.
    variables = [each for each in graph.shown.variables if each.name not in graph.shown.followed]
    first = {variable.name: np.full(variable.shape, rows) for variable in variables}
    last = {name: np.full(values.shape, SHARED) for name, values in first.items()}
    for part in chunks(int(local.sum()), _CHUNK_VALUES // size):
        coordinates = np.flatnonzero(local)[part]
        after, same = (
            graph.shown(positions[None], density.noncentred, [[0]], np.ones((1, rows)))
            for positions in (
                _nudged(density, position, coordinates),
                np.tile(position, (len(coordinates), 1)),
            )
        )
        for name in first:
            moved = np.moveaxis(differs(after[name][0], same[name][0]), 0, -1)
            owner = owners[coordinates]
            first[name] = np.minimum(first[name], np.where(moved, owner, rows).min(-1))
            last[name] = np.maximum(last[name], np.where(moved, owner, SHARED).max(-1))
    return {
        name: np.where(first[name] < last[name], SEVERAL_UNITS, last[name])
        for name in first
        if np.any(last[name] != SHARED)
    }
