"""Select a Gaussian kernel's bandwidth for draws that may be mirrored, repeated or correlated.

The criterion is that of least-squares cross-validation, in the frequency domain, with the Monte
Carlo error estimated from batches of draws. Frequencies at which the draws cannot be told from that
error are left out of the bias term: their noise is what makes plain cross-validation undersmooth.
"""

import numpy as np

from bayesbag.common.arrays import Array

_BATCH_COUNT = 64
"""Few enough that a batch outlasts the autocorrelation, and enough to estimate a variance."""
_TIE_TOLERANCE = 1e-10
"""In sds. An even function of a mirrored pair gives two values that differ by rounding alone."""
_MIN_ATOM_FRACTION = 0.01
_MIN_ATOM_MULTIPLE = 10
"""A value is an atom, and no duplicate, if it holds that fraction of the draws and this multiple
of the median value's count."""
_MAX_LATTICE_IRREGULARITY = 0.2
"""The median absolute log ratio of adjacent gaps between values. A random sample has 1.1."""
_MIN_POWER_TO_NOISE = 4
"""Frequencies count as signal for as long as their power averages this multiple of the noise."""
_VARIANCE_TOLERANCE = 0.25
"""The error is flat near its minimum, so a wider kernel may add this fraction of the variance."""


def dither_lattice(draws: Array) -> Array:
    """Spread draws that lie on a lattice, as rounded ones do, over their cells.

    Their ties are independent draws, not duplicates. Other draws are returned unchanged.
    """
    values = np.sort(draws)
    values = values[_is_new_value(values)]
    if not 2 < len(values) < len(draws):
        return draws
    gaps = np.diff(values)
    if np.median(np.abs(np.diff(np.log(gaps)))) > _MAX_LATTICE_IRREGULARITY:
        return draws
    widths = np.interp(draws, values[1:-1], np.minimum(gaps[:-1], gaps[1:]))
    return draws + widths * np.random.default_rng(0).uniform(-0.5, 0.5, len(draws))


def _is_new_value(sorted_draws: Array) -> Array:
    return np.diff(sorted_draws, prepend=-np.inf) > _TIE_TOLERANCE * sorted_draws.std()


def find_first_occurrences(draws: Array) -> Array:
    """Return, for each draw, the index of the first draw that it duplicates, or else its own.

    The draws of an atom, such as the zeros of a spike-and-slab coefficient, are not duplicates.
    """
    order = np.argsort(draws)
    starts = np.flatnonzero(_is_new_value(draws[order]))
    counts = np.diff(starts, append=len(draws))
    is_atom = counts > max(_MIN_ATOM_FRACTION * len(draws), _MIN_ATOM_MULTIPLE * np.median(counts))
    first_indices = np.minimum.reduceat(order, starts).repeat(counts)
    occurrences = np.empty_like(order)
    occurrences[order] = np.where(is_atom.repeat(counts), order, first_indices)
    return occurrences


def assign_batches(first_occurrences: Array) -> Array:
    """Return each draw's batch index, so that batches are nearly independent.

    A batch is a run of distinct draws with all their duplicates. Runs keep a mirrored pair, a bag
    and a stretch of a chain together.
    """
    is_first = first_occurrences == np.arange(len(first_occurrences))
    distinct_count = int(is_first.sum())
    ranks = np.cumsum(is_first)[first_occurrences] - 1
    return ranks * min(_BATCH_COUNT, distinct_count) // distinct_count


def select_bandwidth(histograms: Array, candidates: Array) -> float:
    """Return the widest of ``candidates`` whose integrated squared error is near the minimum.

    Args:
        histograms: Each batch's binned draws, of shape (batch_count, bin_count).
        candidates: Bandwidths, in bins.

    """
    fractions = histograms.sum(1) / histograms.sum()
    spectra = np.fft.rfft(histograms / histograms.sum())
    power = np.abs(spectra.sum(0)) ** 2
    # Differences of adjacent batches: draws that come one mode after another are then not noise.
    differences = np.diff(spectra - fractions[:, None] * spectra.sum(0), axis=0)
    noise = len(spectra) * (np.abs(differences) ** 2).mean(0) / 2
    signal = power - noise
    cutoff = np.cumsum(power - _MIN_POWER_TO_NOISE * noise).argmax() + 1
    frequencies = 2 * np.pi * np.fft.rfftfreq(histograms.shape[1])
    kernels = np.exp(-((candidates[:, None] * frequencies) ** 2) / 2)
    variance = kernels**2 @ noise
    error = (1 - kernels[:, :cutoff]) ** 2 @ signal[:cutoff] + variance
    max_error = error.min() + _VARIANCE_TOLERANCE * variance[error.argmin()]
    return float(candidates[error <= max_error].max())
