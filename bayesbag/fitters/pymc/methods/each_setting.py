"""A method: a Laplace fit at every setting of a few discrete values, and importance sampling.

No chain has to cross between settings, so none is missed, however far apart their fits lie.
In a long range, neighbouring settings with similar fits share one (``setting_cells``).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesbag.common.arrays import Array, systematic_choice
from bayesbag.common.stages import stage
from bayesbag.fitters.pymc.methods.method import Attempt, FirstMethod, Guide, Method
from bayesbag.fitters.pymc.methods.mixture_sampling import (
    MixtureSampling,
    heavy_scores,
    judged,
    least_effective,
    log_heavy,
)
from bayesbag.fitters.pymc.methods.setting_cells import (
    MAX_FREE_COORDINATES,
    SettingFitter,
    SettingGrid,
    find_cells,
    fit_grid,
)
from bayesbag.fitters.pymc.methods.setting_grid import MAX_GRID_AXES, find_cell_edges
from bayesbag.fitters.pymc.methods.step_chains import StepChains
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.samplers import Samplers

_MAX_EXHAUSTIVE_WORK = 5e6
"""Settings x gradients in a Newton step x rows. With more, cells hold several settings each."""
_ROWS_IN_OVERHEAD = 300
_JITTERS = (0.1, 1, 2, 2)
"""Of the starts of the full-data fits, which must all reach the same mode at each setting."""
_ROUND_SIZES = (2, 8, 32)
"""Proposals in each round, in units of the effective draws needed."""
_ROUND_VARIATIONS = (1.0, 0.2, 0.05)
"""Allowed within a cell in each round. A spike inside a wide cell gives heavy-tailed weights."""


def settings_of(samplers: Samplers) -> SettingGrid | None:
    """None unless the discrete coordinates are few, and leave the continuous ones one mode."""
    return samplers.kept("settings", lambda: _fit_initial_grid(samplers))


@stage("fitting each discrete value")
def _fit_initial_grid(samplers: Samplers) -> SettingGrid | None:
    from bayesbag.fitters.pymc.compiled.discrete_levels import bounded_levels

    graph = samplers.graph
    free = np.flatnonzero(graph.continuous)
    searched = np.flatnonzero(~graph.continuous)
    if graph.switches or not 0 < len(free) <= MAX_FREE_COORDINATES:
        return None
    if not (ranges := bounded_levels(graph)):
        return None
    gradient_count = math.prod(map(len, ranges)) * (len(graph.start) + 1)
    edges = None
    if gradient_count * (len(graph.rows.labels) + _ROWS_IN_OVERHEAD) <= _MAX_EXHAUSTIVE_WORK:
        edges = [np.arange(levels.start, levels.stop + 1.0) for levels in ranges]
    elif len(searched) <= MAX_GRID_AXES:
        edges = find_cell_edges(samplers.smooth, graph.start, searched, ranges)
    if edges is None:
        return None
    try:
        grid = fit_grid(
            SettingFitter(samplers.smooth, graph.start, free, searched), edges, _JITTERS
        )
    except (NotImplementedError, ValueError, TypeError):
        # JAX lacks a derivative.
        return None
    return grid if grid.is_unimodal else None


@dataclass(frozen=True)
class EachSetting(FirstMethod):
    name = "settings"
    description = "importance sampling at each discrete value"
    checks = MixtureSampling.checks

    def cost(self, guide: Guide) -> int:
        return 8

    def fallback(self, guide: Guide, evidence: bool) -> Method:
        return StepChains()

    def attempt(self, samplers: Samplers, guide: Guide | None, batch: Batch, draws: int) -> Attempt:
        grid = settings_of(samplers)
        assert grid is not None
        found = [_sample_bag(grid, batch[bag : bag + 1], draws) for bag in range(len(batch))]
        positions, passed, *figures = map(np.array, zip(*found, strict=True))
        return Attempt(positions, passed, dict(zip(self.checks, figures, strict=True)))


@np.errstate(all="ignore")
def _sample_bag(grid: SettingGrid, bag: Batch, draws: int) -> tuple[Array, bool, float, float]:
    density, base, free, searched = grid.fitter
    rng = bag.generator("settings")
    cells = None
    for size, max_variation in zip(_ROUND_SIZES, _ROUND_VARIATIONS, strict=True):
        if cells is None or (cells.width > 1).any():
            cells = find_cells(grid, bag.counts[0], max_variation)
        if not cells.converged:
            return np.zeros((draws, len(base))), False, 0.0, np.inf
        total = least_effective(draws) * size
        source = systematic_choice(cells.weights, total, rng.random())
        scores = heavy_scores(rng, total, len(free))
        positions = np.empty((total, len(base)))
        positions[:, free] = cells.fits.take(source).at(scores[:, None])[:, 0]
        positions[:, searched] = cells.draw_settings(source, rng)
        proposed = (cells.log_proposal - cells.fits.log_volume)[source] + log_heavy(scores)
        weights, effective, tail, passed = judged(
            density.values(positions[None], bag.counts)[0] - proposed, draws
        )
        if passed:
            break
    kept = rng.permutation(systematic_choice(weights, draws, rng.random()))
    return positions[kept], passed, effective, tail
