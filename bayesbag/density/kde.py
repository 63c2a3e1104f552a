"""A binned Gaussian kernel density estimate."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d

from bayesbag.common.arrays import Array
from bayesbag.density.bandwidth import (
    assign_batches,
    dither_lattice,
    find_first_occurrences,
    select_bandwidth,
)

_GRID_SIZE = 2048
"""Enough points that binning adds little smoothing, and a power of 2 for the FFT."""
_OVERSMOOTHING_FACTOR = 1.15
"""Times sd n^(-1/5), about the widest bandwidth that is best for any density with that sd."""
_GRID_MARGIN = 10
"""Oversmoothed bandwidths from the draws to the grid's ends, so that the FFT does not wrap."""
_MAX_NARROWING = 30
_MAX_WIDENING = 2
"""The search about the oversmoothed bandwidth: narrower for peaks, wider for correlated draws."""
_CANDIDATE_COUNT = 80
"""Bandwidths tried. They are a twentieth apart, which is finer than their errors can tell."""
_RULE_OF_THUMB = 1.3
"""Oversmoothed bandwidths without cross-validation: few draws should give a smooth curve."""
_KERNEL_RADIUS = 8
"""Bandwidths at which the kernel is cut off. The step there is 1e-14 of its height."""
_TAIL_MARGIN = 5
"""Bandwidths of tail kept past the last draw. Under a millionth of its kernel lies beyond."""


def estimate_density(draws: Array, cross_validate: bool) -> tuple[Array, Array, float]:
    """Return the grid, the density, and the kernel's steepest slope, which no data can exceed."""
    center = draws.mean()
    draws = dither_lattice(draws - center)
    first_occurrences = find_first_occurrences(draws)
    effective_size = len(draws) ** 2 / (np.bincount(first_occurrences) ** 2).sum()
    oversmoothed = _OVERSMOOTHING_FACTOR * draws.std() * effective_size**-0.2
    margin = _GRID_MARGIN * oversmoothed
    grid = np.linspace(draws.min() - margin, draws.max() + margin, _GRID_SIZE)
    spacing = grid[1] - grid[0]
    histograms = _bin_draws(draws, assign_batches(first_occurrences), grid)
    bandwidth = _RULE_OF_THUMB * oversmoothed
    if cross_validate:
        limits = oversmoothed / spacing * np.array([1 / _MAX_NARROWING, _MAX_WIDENING])
        candidates = np.geomspace(max(limits[0], 1), max(limits[1], 1), _CANDIDATE_COUNT)
        bandwidth = spacing * select_bandwidth(histograms, candidates)
    pdf = gaussian_filter1d(
        histograms.sum(0), bandwidth / spacing, mode="constant", truncate=_KERNEL_RADIUS
    )
    max_slope = 1 / (bandwidth**2 * math.sqrt(2 * math.pi * math.e))
    tail = _TAIL_MARGIN * bandwidth
    in_range = (grid > draws.min() - tail) & (grid < draws.max() + tail)
    return center + grid[in_range], pdf[in_range] / (pdf.sum() * spacing), float(max_slope)


def _bin_draws(draws: Array, batches: Array, grid: Array) -> Array:
    """Bin each batch's draws linearly. Return an array of shape (batch_count, len(grid))."""
    positions = (draws - grid[0]) / (grid[1] - grid[0])
    right_weights = positions % 1
    left_bins = batches * len(grid) + positions.astype(int)
    size = (batches.max() + 1) * len(grid)
    histograms = np.bincount(left_bins, 1 - right_weights, size)
    histograms += np.bincount(left_bins + 1, right_weights, size)
    return histograms.reshape(-1, len(grid))
