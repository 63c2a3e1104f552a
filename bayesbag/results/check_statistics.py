"""The test statistics and the histogram of a predictive check, for each type of response."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array
from bayesbag.results.censoring import CensoredSample, estimate_survival_quantiles

_MIN_BINS = 6
_MAX_BINS = 20
_MAX_LEVELS = 20
"""Levels with a row of their own. The rarest of any more are pooled."""
_QUANTILE_NAMES = {
    0.01: "1% quantile",
    0.05: "5% quantile",
    0.1: "10% quantile",
    0.25: "25% quantile",
    0.5: "median",
    0.75: "75% quantile",
    0.9: "90% quantile",
    0.95: "95% quantile",
    0.99: "99% quantile",
}
_USUAL_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_MIN_QUANTILE_COUNT = 3


class Check(NamedTuple):
    """What is compared. Both functions return a row for each data set."""

    compute_statistics: Callable[[CensoredSample], dict[str, Array]]
    compute_histogram: Callable[[Array], Array]
    bins: pd.DataFrame
    """Each bin's ``from`` and ``to``. The index has the names of bins that are levels."""


def make_continuous_check(observed: Array, has_zeros: bool) -> Check:
    def compute_statistics(sample: CensoredSample) -> dict[str, Array]:
        return _summarize_values(sample.values, has_zeros)

    return _make_numeric_check(compute_statistics, observed)


def make_count_check(observed: Array) -> Check:
    """``dispersion`` is the variance over the mean."""

    def compute_statistics(sample: CensoredSample) -> dict[str, Array]:
        values = sample.values
        dispersion = _divide(values.var(1), values.mean(1))
        return _summarize_values(values, has_zeros=True) | {"dispersion": dispersion}

    return _make_numeric_check(compute_statistics, observed)


def make_binary_check() -> Check:
    def compute_statistics(sample: CensoredSample) -> dict[str, Array]:
        return {"share of successes": sample.values.mean(1)}

    def compute_histogram(values: Array) -> Array:
        return _count_levels(values, 2)

    return Check(compute_statistics, compute_histogram, _make_level_bins(["failure", "success"]))


def make_binomial_check(observed: Array, trials: Array) -> Check:
    def compute_statistics(sample: CensoredSample) -> dict[str, Array]:
        successes = sample.values
        return {
            "share of successes": successes.sum(1) / trials.sum(),
            **_summarize_values(successes, has_zeros=True),
            "dispersion": _compute_dispersion(np.stack([successes, trials - successes], -1)),
        }

    return _make_numeric_check(compute_statistics, observed)


def make_categorical_check(observed: Array, levels: Sequence[object]) -> Check:
    """``observed`` are indices into ``levels``."""

    def count_levels(values: Array) -> Array:
        return _count_levels(values, len(levels))

    return _make_level_check(count_levels, observed, levels)


def make_multinomial_check(observed: Array, levels: Sequence[object]) -> Check:
    """``observed`` are the counts of shape (rows, levels), flattened."""

    def reshape_counts(values: Array) -> Array:
        return values.reshape(len(values), -1, len(levels))

    check = _make_level_check(lambda values: reshape_counts(values).sum(1), observed, levels)

    def compute_statistics(sample: CensoredSample) -> dict[str, Array]:
        return check.compute_statistics(sample) | {
            "share of zeros": (sample.values == 0).mean(1),
            "dispersion": _compute_dispersion(reshape_counts(sample.values)),
        }

    return check._replace(compute_statistics=compute_statistics)


def make_censored_check(observed: CensoredSample, has_lower: bool, has_upper: bool) -> Check:
    """Quantiles are Kaplan-Meier estimates, or of the recorded values if both sides are limited."""

    def estimate_quantiles(sample: CensoredSample, levels: Sequence[float]) -> Array:
        if has_lower and has_upper:
            return np.quantile(sample.values, levels, 1, method="inverted_cdf").T
        if has_upper:
            return estimate_survival_quantiles(sample.values, sample.is_right_censored, levels)
        mirrored = [1 - level for level in levels]
        return -estimate_survival_quantiles(-sample.values, sample.is_left_censored, mirrored)

    # A quantile at the end of follow-up, or beyond it, says no more than the share censored.
    [quantiles] = estimate_quantiles(observed, list(_QUANTILE_NAMES))
    low = observed.values.min() if has_lower else -np.inf
    high = observed.values.max() if has_upper else np.inf
    levels = [level for level, q in zip(_QUANTILE_NAMES, quantiles, strict=True) if low < q < high]
    if len(usual := [level for level in levels if level in _USUAL_QUANTILES]) >= (
        _MIN_QUANTILE_COUNT
    ):
        levels = usual

    def compute_statistics(sample: CensoredSample) -> dict[str, Array]:
        statistics = {
            "share censored": (sample.is_left_censored | sample.is_right_censored).mean(1)
        }
        if has_lower and has_upper:
            statistics["share left-censored"] = sample.is_left_censored.mean(1)
            statistics["share right-censored"] = sample.is_right_censored.mean(1)
        statistics["least"] = sample.values.min(1)
        if levels:
            names = [_QUANTILE_NAMES[level] for level in levels]
            statistics |= dict(zip(names, estimate_quantiles(sample, levels).T, strict=True))
        return statistics | {"most": sample.values.max(1)}

    return _make_numeric_check(compute_statistics, observed.values[0])


def is_whole(values: Array) -> bool:
    return bool((values == values.round()).all())


def _summarize_values(values: Array, has_zeros: bool) -> dict[str, Array]:
    statistics = {
        "mean": values.mean(1),
        "sd": values.std(1),
        "least": values.min(1),
        "median": np.median(values, 1),
        "most": values.max(1),
    }
    if has_zeros:
        statistics["share of zeros"] = (values == 0).mean(1)
    return statistics


def _compute_dispersion(counts: Array) -> Array:
    """Return Pearson's chi-square over its degrees of freedom, about each data set's pooled shares.

    ``counts`` has shape (data sets, rows, outcomes).
    """
    trials = counts.sum(2, keepdims=True)
    expected = trials * _divide(counts.sum(1, keepdims=True), trials.sum(1, keepdims=True))
    degrees_of_freedom = ((trials > 0).sum((1, 2)) - 1) * (counts.shape[2] - 1)
    return _divide(_divide((counts - expected) ** 2, expected).sum((1, 2)), degrees_of_freedom)


def _divide(numerator: Array, denominator: Array) -> Array:
    """Return the ratio, or 0 where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _count_levels(indices: Array, level_count: int) -> Array:
    return np.array([np.bincount(row.astype(int), minlength=level_count) for row in indices])


def _make_level_check(
    count_levels: Callable[[Array], Array], observed: Array, levels: Sequence[object]
) -> Check:
    [observed_counts] = count_levels(observed[None])
    is_shown = np.zeros(len(levels), bool)
    is_shown[np.argsort(-observed_counts, kind="stable")[:_MAX_LEVELS]] = True
    names = [str(level) for level, shown in zip(levels, is_shown, strict=True) if shown]
    names += [] if is_shown.all() else ["the other levels"]

    def compute_histogram(values: Array) -> Array:
        counts = count_levels(values)
        pooled = np.column_stack([counts[:, is_shown], counts[:, ~is_shown].sum(1)])
        return pooled[:, : len(names)]

    def compute_statistics(sample: CensoredSample) -> dict[str, Array]:
        counts = compute_histogram(sample.values)
        shares = _divide(counts, counts.sum(1, keepdims=True))
        return {f"share of {name}": column for name, column in zip(names, shares.T, strict=True)}

    return Check(compute_statistics, compute_histogram, _make_level_bins(names))


def _make_level_bins(names: Sequence[str]) -> pd.DataFrame:
    centers = np.arange(len(names))
    return pd.DataFrame({"from": centers - 0.4, "to": centers + 0.4}, pd.Index(names))


def _make_numeric_check(
    compute_statistics: Callable[[CensoredSample], dict[str, Array]], observed: Array
) -> Check:
    edges = _compute_bin_edges(observed)

    def compute_histogram(values: Array) -> Array:
        return np.array([np.histogram(row, edges)[0] for row in values])

    bins = pd.DataFrame({"from": edges[:-1], "to": edges[1:]})
    return Check(compute_statistics, compute_histogram, bins)


def _compute_bin_edges(values: Array) -> Array:
    """Continuous values get an empty bin at each end, which replicates may reach."""
    if is_whole(values):
        width = np.ceil((np.ptp(values) + 1) / _MAX_BINS)
        return np.arange(values.min(), values.max() + width + 1, width) - 0.5
    bin_count = int(np.clip(len(values) ** 0.5, _MIN_BINS, _MAX_BINS))
    width = (np.ptp(values) or 1) / bin_count * (1 + 1e-9)
    return values.min() + width * np.arange(-1, bin_count + 2)
