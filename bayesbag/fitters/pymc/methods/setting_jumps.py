"""An MCMC update that moves a few discrete coordinates and the continuous ones together.

A change point cannot reach a distant mode while the rates on both sides of it stay fixed. This
update proposes settings from a bag's cells, and maps the continuous coordinates from the current
cell's Laplace fit to the proposed one's. It leaves the exact posterior invariant.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bayesbag.common.arrays import Array, digest
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.mixing import thinned
from bayesbag.fitters.pymc.methods.setting_cells import (
    MAX_FREE_COORDINATES,
    Cells,
    SettingFitter,
    SettingGrid,
    find_cells,
    fit_grid,
)
from bayesbag.fitters.pymc.methods.setting_grid import MAX_GRID_AXES, find_cell_edges

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import LogDensity
    from bayesbag.fitters.pymc.compiled.samplers import Samplers
    from bayesbag.fitters.pymc.model.graph import ModelGraph

_CANDIDATE_COUNT = 8
"""In one update, including the current position."""
_CACHED_BAGS = 32
"""Enough for the pilot bags, whose chains run many times."""
_JACOBIAN_DRAWS = 3
_JACOBIAN_STEP = 1e-4
_REDUNDANT_RESIDUAL = 1e-4
"""The share of a Jacobian column's norm that may lie outside the span of the other columns."""


class SettingJumps:
    """Each method takes chains' ``positions``, and for each chain its counts and its generator."""

    def __init__(self, grid: SettingGrid) -> None:
        self._grid = grid
        self._get_cells = lru_cache(_CACHED_BAGS)(self._find_cells)

    def _find_cells(self, counts: bytes) -> Cells:
        cells = find_cells(self._grid, np.frombuffer(counts))
        # Cholesky factors, so that the map between two similar fits is close to the identity.
        factor = np.linalg.qr(cells.fits.scale.mT, "r").mT
        factor *= np.sign(np.diagonal(factor, 0, 1, 2))[:, None]
        return cells._replace(fits=Gaussians(cells.fits.mean, factor))

    def update_positions(
        self, counts: Array, positions: Array, rngs: list[np.random.Generator]
    ) -> Array:
        """Take one step of iterated sampling importance resampling."""
        candidates, log_weights = self._propose_candidates(counts, positions, rngs)
        noise = np.array([rng.gumbel(size=_CANDIDATE_COUNT) for rng in rngs])
        return candidates[np.arange(len(positions)), (log_weights + noise).argmax(1)]

    def disperse_positions(
        self, counts: Array, positions: Array, rngs: list[np.random.Generator]
    ) -> Array:
        """Move to the first possible proposal, whatever its density.

        Chains that start there disagree if the bag has modes that they cannot cross.
        """
        candidates, log_weights = self._propose_candidates(counts, positions, rngs)
        is_possible = np.isfinite(log_weights)
        is_possible[:, 0] = False
        return candidates[np.arange(len(positions)), is_possible.argmax(1)]

    def _propose_candidates(
        self, counts: Array, positions: Array, rngs: list[np.random.Generator]
    ) -> tuple[Array, Array]:
        """Return chains x candidates, of which the first is the current position, and weights."""
        density, _, free, searched = self._grid.fitter
        candidates = positions[:, None].repeat(_CANDIDATE_COUNT, 1)
        log_weights = np.zeros(candidates.shape[:2])
        for chain, (position, rng) in enumerate(zip(positions, rngs, strict=True)):
            cells = self._get_cells(counts[chain].astype(float).tobytes())
            offsets = position[searched] - cells.low
            [current] = np.nonzero(((offsets >= 0) & (offsets < cells.width)).all(1))
            if not len(current):
                # No proposal returns to a setting outside the grid, so none may leave it.
                continue
            proposed = rng.choice(len(cells.weights), _CANDIDATE_COUNT - 1, p=cells.weights)
            indices = np.append(current, proposed)
            fits = cells.fits.take(indices)
            whitened = fits.take(0).scores(position[None, free])
            candidates[chain][1:, searched] = cells.draw_settings(proposed, rng)
            candidates[chain][1:, free] = fits.at(whitened)[1:, 0]
            log_weights[chain] = fits.log_volume - cells.log_proposal[indices]
        return candidates, log_weights + density.values(candidates, counts)


def get_setting_jumps(samplers: Samplers, draws: Array) -> SettingJumps | None:
    """Return the update for a model with a few bounded discrete coordinates, or else None.

    Coordinates that it does not move are fixed at the median of the full-data ``draws`` while
    cells are fitted.
    """
    if samplers.graph.continuous.all():
        return None
    key = ("setting jumps", digest(draws, samplers.noncentred))
    return samplers.kept(key, lambda: _build_setting_jumps(samplers.density, draws))


def _build_setting_jumps(density: LogDensity, draws: Array) -> SettingJumps | None:
    searched, ranges = _select_searched_coordinates(density.graph)
    if not len(searched):
        return None
    base = np.quantile(draws, 0.5, axis=0, method="lower")
    if (edges := find_cell_edges(density, base, searched, ranges)) is None:
        return None
    fitter = SettingFitter(density, base, _select_free_coordinates(density, draws), searched)
    return SettingJumps(fit_grid(fitter, edges, jitters=[0]))


def _select_searched_coordinates(graph: ModelGraph) -> tuple[Array, list[range]]:
    """Return the coordinates and levels of the bounded discrete variables with the most levels."""
    from bayesbag.fitters.pymc.compiled.discrete_levels import get_discrete_ranges

    levels = {name: each.levels for name, each in get_discrete_ranges(graph).items()}
    slots = [slot for slot in graph.slots if levels.get(slot.name)]
    coordinates: list[int] = []
    ranges: list[range] = []
    for slot in sorted(slots, key=lambda slot: -len(levels[slot.name])):
        if len(coordinates) + slot.size <= MAX_GRID_AXES:
            coordinates += range(slot.span.start, slot.span.stop)
            ranges += [levels[slot.name]] * slot.size
    return np.array(coordinates, int), ranges


def _select_free_coordinates(density: LogDensity, draws: Array) -> Array:
    """Return the continuous coordinates of the smallest variables, without a hierarchy's scales.

    Maximising over such a scale would end in the neck of its funnel.
    """
    is_scale = _find_hierarchical_scales(density, draws)
    free: list[int] = []
    for slot in sorted(density.graph.slots, key=lambda slot: slot.size):
        if not slot.discrete and len(free) + slot.size <= MAX_FREE_COORDINATES:
            free += [
                index for index in range(slot.span.start, slot.span.stop) if not is_scale[index]
            ]
    return np.array(sorted(free), int)


@np.errstate(invalid="ignore")
def _find_hierarchical_scales(density: LogDensity, draws: Array) -> Array:
    """Mark the transformed coordinates whose effect on the likelihood is nil, or is one that the
    untransformed vectors can also have. That covers centred and non-centred hierarchies."""
    is_scale = np.zeros(draws.shape[1], bool)
    is_effect = np.zeros(draws.shape[1], bool)
    for slot in density.graph.slots:
        if not slot.discrete:
            is_scale[slot.span] = slot.transformed and slot.size <= MAX_FREE_COORDINATES
            is_effect[slot.span] = not slot.transformed and slot.size > 1
    scales = np.flatnonzero(is_scale)
    steps = _JACOBIAN_STEP * np.eye(draws.shape[1])[[*scales, *np.flatnonzero(is_effect)]]
    for position in thinned(draws, _JACOBIAN_DRAWS) if len(scales) else ():
        change = density.pointwise(position + steps) - density.pointwise(position - steps)
        columns, effects = np.split(np.nan_to_num(change.T, posinf=0, neginf=0), [len(scales)], 1)
        residuals = columns - effects @ np.linalg.lstsq(effects, columns)[0]
        limit = _REDUNDANT_RESIDUAL * np.linalg.norm(columns, axis=0)
        is_scale[scales] &= np.linalg.norm(residuals, axis=0) <= limit
    return is_scale
