"""One row of a posterior's summary: bagged and standard figures, and their mismatch."""

from typing import NamedTuple

import numpy as np

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.density.mixtures import Mixture, SampledMixture
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.schemes import Bootstrap
from bayesbag.results.result import monte_carlo_error

ROUNDING = 1e-12
"""A value whose sd is a smaller share of it is a constant."""
_NOISE_FLOOR, _NOISE_ERRORS = 0.02, 8
"""A ratio below this, plus so many errors of the draws' own noise, shows no real difference."""
_BATCHES = 20
"""Runs of the standard draws, whose variances give the error of theirs."""


def interval_ends(ci_prob: float) -> dict[str, float]:
    """The ends of an equal-tailed interval, by column name."""
    tail = (1 - validate.number("ci_prob", ci_prob, 0, 1)) / 2
    return {f"{100 * q:.4g}%": q for q in (tail, 1 - tail)}


class Row(NamedTuple):
    figures: dict[str, float]
    ratio: float
    """Of the sampling variance, as the bags show it, to the posterior variance."""
    noise: float
    """Its relative Monte Carlo error."""
    constant: bool


@np.errstate(all="ignore")
def summary_row(
    bagged: Mixture, standard: Mixture, bags: Bags, ci_prob: float, interval: bool = True
) -> Row:
    ends = interval_ends(ci_prob)
    means, variances = bagged.bag_moments
    squares = (means - bagged.mean) ** 2

    def error(values: Array) -> float:
        return float(
            monte_carlo_error(bags.probability @ (values - bags.probability @ values) ** 2, bags)
        )

    sd, standard_sd = np.sqrt([bagged.variance, standard.variance])
    errors = np.array([error(means), error(variances + squares) / (2 * sd) if sd else 0.0])
    if bags.enumerated and isinstance(bagged, SampledMixture):
        # All the bags are there, but each is known only through its draws.
        within = (bags.probability**2 @ variances / bagged.draws.shape[1]) ** 0.5
        errors = within * np.array([1, 0.5**0.5])
    factor = np.nan if bags.scheme is None else bags.scheme.variance_factor(bags.units.strata)
    sampling, sampling_error = factor * bagged.between_variance, factor * error(squares)
    ratio, ratio_error = _ratio(bagged, standard, bags, factor, sampling_error)
    # Under the bootstrap, Huggins and Miller take r from the whole bagged variance.
    theirs = ratio
    if isinstance(bags.scheme, Bootstrap) and np.isfinite(ratio):
        theirs = factor * bagged.variance / standard.variance - 1
    theirs = theirs if 0 < theirs < np.inf else np.nan
    if constant := bool(max(sd, standard_sd) <= ROUNDING * abs(bagged.mean)):
        sd = standard_sd = sampling = np.float64(0)
        errors, ratio, theirs = 0 * errors, np.nan, np.nan
    theirs_error = np.hypot(sampling_error / standard_sd**2, (theirs + 1) * _drift(standard))
    shares = np.array(list(ends.values()))
    figures = {
        "mean": bagged.mean,
        "sd": sd,
        **dict(zip(ends, bagged.quantile(shares) if interval else np.nan * shares, strict=True)),
        "mcse_mean": errors[0],
        "standard_mean": standard.mean,
        "standard_sd": standard_sd,
        "sd_ratio": sd / standard_sd,
        "mismatch": (theirs - 1) / (theirs + 1),
        "sampling_sd": np.sqrt(sampling),
        "mcse_sd": errors[1],
        "mcse_mismatch": 2 * theirs_error / (theirs + 1) ** 2,
        "mcse_sampling_sd": sampling_error / (2 * np.sqrt(sampling)) if sampling else 0.0,
    }
    return Row(figures, ratio, ratio_error, constant)


def _drift(standard: Mixture) -> float:
    """The relative Monte Carlo error of the standard variance."""
    if not isinstance(standard, SampledMixture):
        return 0.0
    batches = np.array([run.var() for run in np.array_split(standard.draws[0], _BATCHES)])
    return batches.std() / np.sqrt(_BATCHES - 1) / np.float64(standard.variance)


def _ratio(
    bagged: Mixture, standard: Mixture, bags: Bags, factor: float, error: float
) -> tuple[float, float]:
    """r, the sampling over the posterior variance, and its relative error."""
    variance, sampling = np.float64(standard.variance), factor * bagged.between_variance
    # Where no bag differs from another, only the noise of their draws sets them apart.
    noise = ROUNDING
    if isinstance(bagged, SampledMixture):
        noise = _NOISE_FLOOR + _NOISE_ERRORS * factor / bagged.draws.shape[1] / bags.size**0.5
    if not (variance < np.inf and sampling / variance > noise):
        return np.nan, np.nan
    return sampling / variance, np.hypot(error / sampling, _drift(standard))
