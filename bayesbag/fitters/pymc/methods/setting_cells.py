"""Approximate a bag's posterior over a few discrete coordinates, by adaptive subdivision.

A cell is a box of settings, with a Laplace fit of the continuous coordinates at its centre. Each
bag starts from one grid over the whole range, and trisects the cells that may hold mass until the
fits vary little within them. So it also finds the modes that the full data do not have.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, chunks, normalised
from bayesbag.fitters.pymc.methods.climbing import newton
from bayesbag.fitters.pymc.methods.conditional import Given
from bayesbag.fitters.pymc.methods.gaussians import Gaussians, stacked

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import LogDensity, SmoothTarget

MAX_FREE_COORDINATES = 30
"""Each Newton step at each setting takes one gradient for every free coordinate."""

_BAG_TOLERANCE = 0.25
_GRID_TOLERANCE = 1e-2
"""Of Newton steps, in standard deviations from the mode."""
_MAX_NEWTON_STEPS = 100
_INITIAL_SCALE = 1e-3
_CHUNK_VALUES = 2**22
_RELATIVE_STEP = 1e-6
"""Of a central difference, for a density without gradients."""
_NEGLIGIBLE_LOG_MASS = -8.0
"""Of a cell's upper bound, relative to the total mass. A cell below it is not split."""
_BOUNDARY_VARIATION = 2.0
"""Assumed between a possible and an impossible setting, so that the boundary gets resolved."""
_IMPOSSIBLE_PENALTY = 3.0
"""Nats by which a cell with an impossible centre is ranked below its best neighbour or parent."""
_MAX_SPLITS = 1024
_MAX_SPLITS_PER_ROUND = 96
_DEFENSIVE_SHARE = 0.05
"""Of the proposals, spread evenly over the cells."""


class SettingFitter(NamedTuple):
    """Fits the ``free`` coordinates given the ``searched`` ones. All others stay at ``base``."""

    density: LogDensity
    base: Array
    free: Array
    searched: Array

    def fit_settings(
        self, counts: Array, settings: Array, start: Gaussians, tolerance: float
    ) -> tuple[Gaussians, Array, Array]:
        """Return each setting's Laplace fit, log marginal density, and whether it converged."""
        if not len(self.free):
            positions = np.tile(self.base, (1, len(settings), 1))
            positions[..., self.searched] = settings
            logp = self.density.values(positions, counts[None])[0]
            return start, logp, np.isfinite(logp)
        given = Given(self._get_target(), self.base, self.free, self.searched)
        parts = []
        for part in chunks(len(settings), max(_CHUNK_VALUES // len(counts), 1)):
            bags = np.hstack([np.tile(counts, (len(settings[part]), 1)), settings[part]])
            fits, logp, converged = newton(
                given, bags, start.take(part), tolerance, _MAX_NEWTON_STEPS
            )
            parts.append((*fits, logp + fits.log_volume, converged))
        mean, scale, log_marginal, converged = map(np.concatenate, zip(*parts, strict=True))
        return Gaussians(mean, scale), log_marginal, converged

    def _get_target(self) -> SmoothTarget:
        if self.density.obstacle is None:
            return self.density  # type: ignore[return-value]
        return _CentralDifferences(self.density, self.free)


class _CentralDifferences(NamedTuple):
    """Gradients along the ``free`` coordinates, from a density's values alone."""

    density: LogDensity
    free: Array

    def values(self, positions: Array, counts: Array) -> Array:
        return self.density.values(positions, counts)

    def gradients(self, positions: Array, counts: Array) -> tuple[Array, Array]:
        gradients = np.zeros(positions.shape)
        for coordinate in self.free:
            step = np.zeros(positions.shape)
            step[..., coordinate] = _RELATIVE_STEP * (1 + np.abs(positions[..., coordinate]))
            change = self.values(positions + step, counts) - self.values(positions - step, counts)
            gradients[..., coordinate] = change / (2 * step[..., coordinate])
        return self.values(positions, counts), gradients


class SettingGrid(NamedTuple):
    """The cells from which every bag starts, with their fits to the full data."""

    fitter: SettingFitter
    shape: tuple[int, ...]
    low: Array
    width: Array
    fits: Gaussians
    is_unimodal: bool
    """Whether every possible setting converged, to the same mode from every start."""


class Cells(NamedTuple):
    """A proposal distribution for one bag. ``low`` and ``width`` are cells x coordinates."""

    low: Array
    width: Array
    fits: Gaussians
    weights: Array
    converged: bool
    """Whether some setting is possible, and the fit converged at all that are."""

    @property
    def log_proposal(self) -> Array:
        """The log probability of each single setting in a cell."""
        return np.log(self.weights) - np.log(self.width).sum(1)

    def draw_settings(self, indices: Array, rng: np.random.Generator) -> Array:
        """Draw a setting uniformly from each of the cells ``indices``."""
        return self.low[indices] + rng.integers(self.width[indices].astype(np.int64))


@np.errstate(all="ignore")
def fit_grid(
    fitter: SettingFitter, edges: Sequence[Array], jitters: Sequence[float]
) -> SettingGrid:
    """Fit the cells between ``edges`` to the full data, from ``base`` with each of ``jitters``."""
    rng = np.random.default_rng(0)
    low = np.array(list(itertools.product(*(axis_edges[:-1] for axis_edges in edges))))
    width = np.array(list(itertools.product(*map(np.diff, edges))))
    centres = low + width // 2
    counts = np.ones(len(fitter.density.graph.rows.labels))
    means = np.tile(fitter.base[fitter.free], (len(low), 1))
    scales = np.tile(_INITIAL_SCALE * np.eye(len(fitter.free)), (len(low), 1, 1))
    best = Gaussians(means.copy(), scales.copy())
    is_fitted = np.zeros(len(low), bool)
    is_possible = np.zeros(len(low), bool)
    is_unimodal = True
    for jitter in jitters:
        start = Gaussians(means + rng.uniform(-jitter, jitter, means.shape), scales)
        fits, log_marginal, converged = fitter.fit_settings(counts, centres, start, _GRID_TOLERANCE)
        again = is_fitted & converged
        if (np.linalg.norm(best.take(again).scores(fits.mean[again, None]), axis=2) > 1).any():
            is_unimodal = False
            break
        best.mean[converged], best.scale[converged] = fits.take(converged)
        is_fitted |= converged
        is_possible |= np.isfinite(log_marginal)
    # A bag may allow a setting that all the data rule out. It starts from the nearest one's fit.
    if len(fitted := np.flatnonzero(is_fitted)):
        nearest = [np.abs(centres[fitted] - each).sum(1).argmin() for each in centres[~is_fitted]]
        best.mean[~is_fitted], best.scale[~is_fitted] = best.take(fitted[nearest])
    is_unimodal = is_unimodal and len(fitted) > 0 and not (is_possible & ~is_fitted).any()
    shape = tuple(len(axis_edges) - 1 for axis_edges in edges)
    return SettingGrid(fitter, shape, low, width, best, is_unimodal)


class _Partition:
    """One bag's cells while they are split. The arrays have one entry for each cell."""

    def __init__(self, grid: SettingGrid, counts: Array) -> None:
        self._fitter = grid.fitter
        self._counts = counts
        self.converged = True
        self.low = grid.low.copy()
        self.width = grid.width.copy()
        self.fits, self.log_marginal = self._fit_cells(self.low, self.width, grid.fits)
        self.estimate = self.log_marginal.copy()
        """``log_marginal``, or a guess from the neighbours where the centre is impossible."""
        self.variation = np.zeros(self.low.shape)
        """How much the fits may vary across each cell, along each axis."""
        indices = np.arange(len(self.low)).reshape(grid.shape)
        for axis in np.flatnonzero((self.width > 1).any(0)):
            along = np.moveaxis(indices, axis, 0)
            self._compare_neighbours(along[:-1].ravel(), along[1:].ravel(), np.array(axis))

    def _fit_cells(self, low: Array, width: Array, start: Gaussians) -> tuple[Gaussians, Array]:
        fits, log_marginal, converged = self._fitter.fit_settings(
            self._counts, low + width // 2, start, _BAG_TOLERANCE
        )
        self.converged &= not (np.isfinite(log_marginal) & ~converged).any()
        return fits, np.where(np.isfinite(log_marginal), log_marginal, -np.inf)

    def _compare_neighbours(self, first: Array, second: Array, axes: Array) -> None:
        """Update ``variation`` and ``estimate`` from pairs of cells that adjoin along ``axes``."""
        left = self.fits.take(first)
        right = self.fits.take(second)
        gap = np.abs(self.log_marginal[first] - self.log_marginal[second])
        shift = np.linalg.norm(left.scores(right.mean[:, None])[:, 0], axis=1)
        distance = np.max([gap, shift, np.abs(left.log_volume - right.log_volume)], 0)
        distance = np.where(np.isfinite(distance), distance, _BOUNDARY_VARIATION)
        for cell, neighbour in ((first, second), (second, first)):
            np.maximum.at(self.variation, (cell, axes), distance)
            guess = self.log_marginal[neighbour] - _IMPOSSIBLE_PENALTY
            is_impossible = np.isneginf(self.log_marginal[cell])
            np.maximum.at(self.estimate, cell[is_impossible], guess[is_impossible])

    @property
    def log_mass(self) -> Array:
        is_single = (self.width == 1).all(1)
        return np.where(is_single, self.log_marginal, self.estimate) + np.log(self.width).sum(1)

    def find_unresolved(self, max_variation: float) -> Array:
        """Return the cells to split, those whose mass has the highest upper bound first."""
        variation = (self.variation * (self.width > 1)).sum(1)
        log_mass = self.log_mass
        upper_bound = log_mass + variation - np.logaddexp.reduce(log_mass)
        [indices] = np.nonzero((variation > max_variation) & (upper_bound > _NEGLIGIBLE_LOG_MASS))
        return indices[np.argsort(-upper_bound[indices], kind="stable")]

    def split_cells(self, indices: Array) -> None:
        """Cut a third off both ends of each cell, along its most variable axis.

        The middle keeps its centre and its fit. If the cell had two levels, it is left empty.
        """
        axes = (self.variation[indices] * (self.width[indices] > 1)).argmax(1)
        is_split = axes[:, None] == np.arange(self.low.shape[1])
        low = self.low[indices]
        width = self.width[indices]
        third = (width + 1) // 3 * is_split
        self.low[indices] += third
        self.width[indices] -= 2 * third
        # A sum over rows varies like a random walk, so more slowly than the width shrinks.
        self.variation[indices, axes] /= 2
        self.estimate[indices] = np.maximum(
            self.log_marginal[indices], self.estimate[indices] - _IMPOSSIBLE_PENALTY
        )
        parents = np.tile(indices, 2)
        new_low = np.vstack([low, low + (width - third) * is_split])
        new_width = np.tile(np.where(is_split, third, width), (2, 1))
        fits, log_marginal = self._fit_cells(new_low, new_width, self.fits.take(parents))
        estimate = np.where(
            np.isfinite(log_marginal), log_marginal, self.estimate[parents] - _IMPOSSIBLE_PENALTY
        )
        children = len(self.low) + np.arange(len(parents))
        self.low = np.vstack([self.low, new_low])
        self.width = np.vstack([self.width, new_width])
        self.fits = stacked([self.fits, fits])
        self.log_marginal = np.append(self.log_marginal, log_marginal)
        self.estimate = np.append(self.estimate, estimate)
        self.variation = np.vstack([self.variation, self.variation[parents]])
        self._compare_neighbours(parents, children, np.tile(axes, 2))


@np.errstate(all="ignore")
def find_cells(grid: SettingGrid, counts: Array, max_variation: float = 1.0) -> Cells:
    """Refine ``grid`` for the bag with these ``counts``.

    A cell is resolved once its fits vary by at most ``max_variation`` nats or standard deviations.
    """
    partition = _Partition(grid, counts)
    remaining = _MAX_SPLITS
    while remaining and len(indices := partition.find_unresolved(max_variation)):
        indices = indices[: min(remaining, _MAX_SPLITS_PER_ROUND)]
        partition.split_cells(indices)
        remaining -= len(indices)
    kept = partition.width.all(1)
    is_possible = bool(np.isfinite(partition.log_marginal).any())
    weights = normalised(partition.log_mass[kept] if is_possible else np.zeros(kept.sum()))
    return Cells(
        partition.low[kept],
        partition.width[kept],
        partition.fits.take(kept),
        (1 - _DEFENSIVE_SHARE) * weights + _DEFENSIVE_SHARE / len(weights),
        is_possible and partition.converged,
    )
