"""The initial grid of cells over the settings of a few bounded discrete coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.protocol import BagError
from bayesbag.resampling.batch import STANDARD

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import LogDensity

_CELLS_PER_AXIS = (64, 24, 10, 6)
"""For one, two, three and four coordinates, if the density varies slowly enough along them."""
MAX_GRID_AXES = len(_CELLS_PER_AXIS)
_MAX_GRID_CELLS = 2**15
_MAX_SCANNED_LEVELS = 2**20
_MAX_PRIOR_CURVATURE = 1.0
"""A level at which the log prior has a larger second difference gets a cell of its own."""
_MAX_RELATIVE_CHANGE = 0.5
"""The change in the density's terms across one cell, over their change across half the range."""
_PROBE_COUNT = 8


def find_cell_edges(
    density: LogDensity, base: Array, coordinates: Array, ranges: Sequence[range]
) -> list[Array] | None:
    """Return the cell edges along each of ``coordinates``, whose levels are ``ranges``.

    The cells are narrow enough that no mode lies unseen between their centres: wide for a change
    point, and one level each for an unordered category. None if the grid has too many cells.
    """
    from bayesbag.fitters.pymc.compiled.discrete_levels import MAX_SWEPT_LEVELS

    edges = []
    for coordinate, levels in zip(coordinates.tolist(), ranges, strict=True):
        width = -(-len(levels) // _CELLS_PER_AXIS[len(coordinates) - 1])
        width = _limit_cell_width(density, base, coordinate, levels, width)
        regular = np.array(levels[::width][: _MAX_GRID_CELLS + 1])
        irregular = _find_irregular_levels(density, coordinate, levels)
        edges.append(np.unique([*regular, *irregular, *(irregular + 1), levels.stop]).astype(float))
    cell_counts = [len(axis_edges) - 1 for axis_edges in edges]
    if math.prod(cell_counts) <= _MAX_GRID_CELLS:
        return edges
    for coordinate, levels, cell_count in zip(coordinates, ranges, cell_counts, strict=True):
        if len(levels) > MAX_SWEPT_LEVELS and cell_count > _CELLS_PER_AXIS[0]:
            raise BagError(
                STANDARD,
                f"the modes of {density.graph.coordinate_name(int(coordinate))} cannot be found: "
                f"the density changes abruptly between its {len(levels):,} levels, so over "
                f"{_MAX_GRID_CELLS:,} settings would need a fit. Narrow the range of that "
                "variable, or sum it out.",
            )
    return None


@np.errstate(invalid="ignore")
def _limit_cell_width(
    density: LogDensity, base: Array, coordinate: int, levels: range, width: int
) -> int:
    """Halve ``width`` until levels that far apart have correlated log-likelihoods and priors."""
    if width == 1:
        return width
    rng = np.random.default_rng(0)
    half = len(levels) // 2
    # At a model's start, the parameters on both sides of a change point are often equal.
    positions = base + rng.uniform(-1, 1, (_PROBE_COUNT, len(base))) * density.graph.continuous
    positions[:, coordinate] = levels.start + rng.integers(half, size=_PROBE_COUNT)
    no_rows = np.zeros((1, len(density.graph.rows.labels)))

    def compute_terms(offset: int) -> Array:
        moved = positions + offset * (np.arange(len(base)) == coordinate)
        return np.hstack([density.pointwise(moved), density.values(moved[None], no_rows).T])

    terms = compute_terms(0)

    def compute_change(offset: int) -> Array:
        """Return the mean change in the pointwise log-likelihood, and in the log prior."""
        change = np.nan_to_num(np.abs(compute_terms(offset) - terms), posinf=0)
        return np.array([change[:, :-1].sum(1).mean(), change[:, -1].mean()])

    far_change = compute_change(half).clip(1)
    while width > 1 and (compute_change(width) / far_change).max() > _MAX_RELATIVE_CHANGE:
        width //= 2
    return width


@np.errstate(invalid="ignore")
def _find_irregular_levels(density: LogDensity, coordinate: int, levels: range) -> Array:
    """Return the levels at which the prior has a spike, a step or the edge of a gap."""
    factors = density.graph.factors
    assert factors is not None
    if not 2 < len(levels) <= _MAX_SCANNED_LEVELS:
        return np.empty(0)
    slot = density.graph.slot_of(coordinate)
    values = np.arange(levels.start, levels.stop, dtype=float)
    [logps] = factors.along(slot.name, factors.start)(values[:, None].repeat(slot.size, 1))
    logp = logps[:, coordinate - slot.span.start]
    is_regular = np.abs(np.diff(np.pad(logp, 1, "edge"), 2)) <= _MAX_PRIOR_CURVATURE
    return values[~is_regular & np.isfinite(logp)]
