"""Whether rows are independent, judged by their influence (rows x quantities) on a fit.

A row's influence is how fast an estimate moves with that row's weight. The estimate varies as the
sum of the influences does, so it is they that must be independent, and not the residuals.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammainc, gammaincc, ndtr

from bayesbag.common.arrays import Array

_LEAST_ROWS = 20
_NOTABLE = 1.2
"""Dependence matters once it changes an estimate's variance by this factor."""
_NOTABLE_CLUSTERS = 1.3
_RARELY_NEGATIVE = 0.05
"""The share of a test's level that goes to negative autocorrelation, which only widens."""
_LEAST_BLOCKS = 10
_QUIET_LAGS, _QUIET_SDS = 5, 2
"""Autocorrelation has ended where so many lags in a row are within so many sqrt(log10 n / n)."""
_SMOOTH = 0.5
"""If sets that are neighbours in value correlate this much, the value is a missed predictor."""
_MIN_CURVED_GROUPS = 10
"""A numeric grouping with so many values loses a quadratic trend, and one with fewer a line."""
_MIN_TRENDED_GROUPS = 5
_CLIP_QUANTILE = 0.9
"""Of the influence's size. Clipped there, a few large rows cannot pass for a cluster by chance."""
_MODELLED_FACTOR = 0.2
"""Rows that cancel so nearly have an effect in the model, which clipping would undo."""
_MIN_REMAINDER = 0.1
"""Of the influence's variance. A smaller remainder beside a trend is that trend's own error."""
_MIN_MEMORY_CORRELATION = 0.2
_MIN_MEMORIES = 25
"""A series must be so many times as long as its memory. A random walk seldom is."""
_SORTED = 0.05
"""Rows are sorted by a value that goes the other way in less than this share of its changes."""


def totals(influence: Array, codes: Array) -> Array:
    """The sum over the rows of each code."""
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))) @ influence


def centred(influence: Array, codes: Array | None = None) -> Array:
    """Less its mean within each code, and of unit size. What never varies is left out."""
    influence = np.nan_to_num(influence, posinf=0, neginf=0)
    size = np.abs(influence).max(0)
    if codes is None:
        influence = influence - influence.mean(0)
    else:
        influence = influence - (totals(influence, codes) / np.bincount(codes)[:, None])[codes]
    left = np.abs(influence).max(0)
    varies = left > 1e-9 * size
    return influence[:, varies] / left[varies]


def is_constant_within(codes: Array, values: Array) -> bool:
    """Return whether all the rows of each of ``codes`` have the same ``values``."""
    example = np.empty(codes.max() + 1, int)
    example[codes] = np.arange(len(codes))
    return bool((values[example[codes]] == values).all())


def _remove_fit(values: Array, columns: Array) -> Array:
    """Return the residuals of ``values`` from least squares on ``columns`` and an intercept."""
    columns = np.nan_to_num(columns, posinf=0, neginf=0)
    columns = columns - columns.mean(0)
    columns = columns / np.abs(columns).max(0, initial=1e-300)
    values = values - values.mean(0)
    return values - columns @ np.linalg.lstsq(columns, values)[0]


def is_in_span(values: Array, columns: Array) -> bool:
    """Return whether ``values`` are a linear function of ``columns``."""
    return bool(_remove_fit(values, columns).var() <= 1e-9 * values.var())


def _make_trend_basis(values: Array, degree: int) -> Array:
    """Return the powers of ``values`` and of their ranks, up to ``degree``."""
    both = np.column_stack([values, np.searchsorted(np.sort(values), values)])
    return np.hstack([(both - both.mean(0)) ** power for power in range(1, degree + 1)])


def remove_response_trend(influence: Array, response: Array) -> Array:
    """Return what a smooth function of ``response`` leaves of ``influence``.

    That is independent between rows if they were independent, and were then sorted by it.
    """
    remainder = _remove_fit(influence, _make_trend_basis(response, 3))
    return remainder[:, remainder.var(0) > _MIN_REMAINDER * influence.var(0)]


def has_long_memory(influence: Array) -> bool:
    """Return whether some series could be a random walk, alone or with independent noise added.

    Its memory is 1 / (1 - the first autocorrelation), or the lags that it takes to fall by e.
    """
    length = len(influence)
    covariance = np.fft.irfft(np.abs(np.fft.rfft(influence, 2 * length, 0)) ** 2, axis=0)[:length]
    memory = (covariance[1:] < covariance[1] / np.e).argmax(0)
    memory = np.maximum(memory, covariance[0] / (covariance[0] - covariance[1]))
    is_correlated = covariance[1] > _MIN_MEMORY_CORRELATION * covariance[0]
    return bool((is_correlated & (memory > max(length / _MIN_MEMORIES, 2))).any())


def is_sorted(values: Array) -> bool:
    """Whether rows are in the order of these values, perhaps within a few groups."""
    steps = np.diff(values.astype(float))
    up, down = (steps > 0).sum(), (steps < 0).sum()
    return bool(min(up, down) < _SORTED * (up + down))


@np.errstate(all="ignore")
def autocorrelated(influence: Array, level: float, either_sign: bool = False) -> bool:
    """A test of all the quantities at this ``level``. Rows may differ in variance."""
    rows, quantities = influence.shape
    if rows < _LEAST_ROWS or not quantities:
        return False
    # Each row beside a weighted sum of the rows before it: uncorrelated terms, if independent.
    running, reach = np.cumsum(influence, 0), max(3, round(rows ** (1 / 3)))
    twice = np.cumsum(np.vstack([np.zeros((reach + 1, quantities)), running]), 0)
    last = np.vstack([np.zeros(quantities), running[:-1]])
    earlier = last - (twice[reach:-1] - twice[: -reach - 1]) / reach
    products = influence * earlier
    score = products.sum(0) / np.sqrt((products**2).sum(0))
    factor = 1 + 2 * products.sum(0) / (influence**2).sum(0)
    found = (ndtr(-score) < level / quantities) & (factor > _NOTABLE)
    if either_sign:
        found |= (ndtr(score) < _RARELY_NEGATIVE * level / quantities) & (factor < _NOTABLE**-2)
    return bool(found.any())


@np.errstate(all="ignore")
def block_length(influence: Array, rows: int) -> int:
    """Politis and White's (2004) length for ``rows`` rows, for the quantity that needs most."""
    seen, longest = len(influence), 1.0
    lags = min(int(seen**0.5) + _QUIET_LAGS, seen // 3)
    if lags <= _QUIET_LAGS:
        return 1
    for series in influence.T:
        covariance = np.fft.irfft(np.abs(np.fft.rfft(series, 2 * seen)) ** 2)[: 2 * lags + 1]
        loud = np.abs(covariance[1:]) > _QUIET_SDS * np.sqrt(np.log10(seen) / seen) * covariance[0]
        ended = np.convolve(loud, np.ones(_QUIET_LAGS), "valid")[:lags] == 0
        window = 2 * max(int(ended.argmax()) if ended.any() else lags, 1)
        lag = np.arange(1, window + 1)
        tapered = np.minimum(2 * (1 - lag / window), 1) * covariance[lag]
        # A total near 0 would ask for one block of all the rows.
        total = max(covariance[0] + 2 * tapered.sum(), covariance[0] / 4)
        longest = max(longest, (1.5 * rows * (2 * lag @ tapered / total) ** 2) ** (1 / 3))
    return int(np.clip(round(longest), 1, max(rows // _LEAST_BLOCKS, 1)))


class Clustering(NamedTuple):
    """How the sums of influence within some sets of rows differ from those of independent rows."""

    chance: float
    """A p-value, over all the quantities."""
    factor: float
    """Of their variance, for the quantity that differs most."""


def assess_clustering(
    influence: Array, codes: Array, numbers: Array | None
) -> tuple[Clustering, Clustering]:
    """Test whether rows of one code move together; and whether they cancel, as they do for a
    contrast within a pair, or where the model gives them an effect.

    Each must hold for ``influence`` and for a clipped copy. If the codes stand for ``numbers``, a
    smooth trend along those is a predictor that the model lacks, and does not count.
    """
    above, below, factor = _compute_cluster_tails(influence, codes)
    together = (factor > _NOTABLE_CLUSTERS) & (above < 0.5)
    cancel = (factor < 1 / _NOTABLE) & (below < 0.5)
    if (together | cancel).any():
        limit = np.quantile(np.abs(influence), _CLIP_QUANTILE, axis=0)
        # An influence that is 0 in most rows would be clipped away.
        limit = np.where(limit > 1e-6, limit, 1)
        clipped = influence.clip(-limit, limit)
        clipped_above, clipped_below, _ = _compute_cluster_tails(clipped - clipped.mean(0), codes)
        above = np.maximum(above, clipped_above)
        is_modelled = (factor < _MODELLED_FACTOR) & (2 * np.bincount(codes).max() < len(codes))
        below = np.where(is_modelled, below, np.maximum(below, clipped_below))
    group_count = (np.bincount(codes) > 1).sum()
    if numbers is not None and together.any() and group_count >= _MIN_TRENDED_GROUPS:
        is_curved = group_count >= _MIN_CURVED_GROUPS
        basis = _make_trend_basis(numbers, 2) if is_curved else numbers[:, None]
        above = np.maximum(above, _compute_cluster_tails(_remove_fit(influence, basis), codes)[0])
        scores = totals(influence, codes) / np.sqrt(np.bincount(codes))[:, None]
        trend = (scores[1:] * scores[:-1]).sum(0)[together] / (scores**2).sum(0)[together]
        together &= ~(trend > _SMOOTH).any()
    return (
        Clustering(above.min(initial=1, where=together), factor.max(initial=1, where=together)),
        Clustering(below.min(initial=1, where=cancel), factor.min(initial=1, where=cancel)),
    )


@np.errstate(all="ignore")
def _compute_cluster_tails(influence: Array, codes: Array) -> tuple[Array, Array, Array]:
    """Return each quantity's upper and lower p-value, times their number, and its factor."""
    sums = totals(influence, codes)
    squares = totals(influence**2, codes)
    # Centring takes from each set's sum in proportion to its size.
    shares = np.bincount(codes) / len(codes)
    factor = (sums**2).sum(0) / squares.sum(0) / (1 - shares @ shares)
    freedom = squares.sum(0) ** 2 / ((squares**2).sum(0) - (influence**4).sum(0))
    # The factor is 1 plus a sum over pairs of rows, which is as skewed as the sets' sizes make it.
    shape = squares.sum(0) ** 2 / (squares**2).sum(0)
    statistic = (shape + (factor - 1) * np.sqrt(shape * freedom)).clip(0)
    above = gammaincc(shape / 2, statistic / 2)
    # That shifted distribution ends above 0, where the factor does not.
    below = gammainc(freedom / 2, freedom * factor / 2)
    above, below = np.nan_to_num([above, below], nan=1) * len(shape)
    return above, below, factor


@np.errstate(all="ignore")
def assess_dispersion(
    influence: Array,
    trials: Array,
    row_of_kind: Array,
    stratum_of_kind: Array,
    residual_share: float,
) -> Clustering | None:
    """Test whether rows of counts differ more than independent trials allow.

    ``influence`` is that of all the ``trials`` of each kind, and ``residual_share`` the share of
    the rows' degrees of freedom that the parameters leave. The result is None if each row is a
    stratum, or no quantity varies.
    """
    per_trial = totals(influence, stratum_of_kind) / np.bincount(stratum_of_kind, trials)[:, None]
    influence = influence - trials[:, None] * per_trial[stratum_of_kind]
    squares = totals(np.nan_to_num(influence**2 / trials[:, None]), row_of_kind)
    factor = (totals(influence, row_of_kind) ** 2).sum(0) / squares.sum(0)
    freedom = squares.sum(0) ** 2 / (squares**2).sum(0)
    if len(np.unique(stratum_of_kind)) >= len(np.unique(row_of_kind)) or np.isnan(factor).all():
        return None
    chances = gammaincc(residual_share * freedom / 2, freedom * factor / 2) * len(factor)
    factor /= residual_share
    is_notable = factor > _NOTABLE
    return Clustering(
        chances.min(initial=1, where=is_notable), factor.max(initial=1, where=is_notable)
    )
